"""A real browser, and a server for it to visit."""

import os
import shutil
import threading
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from langgraph_aerospike.viewer.loopback import ADDRESS, listening, server_for

HOW_TO_GET_ONE = "put chromium on PATH, or name one in CHROMIUM"
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
# Left to itself, Chromium calls home.
QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync")


def find_browser():
    return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)


@contextmanager
def chromium(path):
    with sync_playwright() as playwright:
        options = ["--disable-gpu", "--disable-quic", "--no-first-run", *QUIET]
        with playwright.chromium.launch(executable_path=path, args=options) as launched:
            yield launched


@contextmanager
def serving(make_app):
    """Serve `make_app(port)` on loopback. Yield the app and its URL."""
    with listening(0) as listener:
        port = listener.getsockname()[1]
        server = server_for(app := make_app(port))
        worker = threading.Thread(target=server.run, args=[[listener]])
        worker.start()
        try:
            yield app, f"http://{ADDRESS}:{port}/"
        finally:
            server.should_exit = True
            worker.join()
