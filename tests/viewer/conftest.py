import os
import shutil
import socket
import threading
from contextlib import ExitStack, contextmanager, nullcontext

import pytest
from playwright.sync_api import sync_playwright

from langgraph_aerospike.viewer.loopback import ADDRESS, TokenGate, server_for
from langgraph_aerospike.viewer.site import Site

NO_BROWSER = "NOT TESTED IN A BROWSER: put chromium on PATH, or name one in CHROMIUM"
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
    with socket.create_server((ADDRESS, 0)) as listener:
        port = listener.getsockname()[1]
        server = server_for(app := make_app(port))
        worker = threading.Thread(target=server.run, args=[[listener]])
        worker.start()
        try:
            yield app, f"http://{ADDRESS}:{port}/"
        finally:
            server.should_exit = True
            worker.join()


# Not for the whole session: Playwright keeps an event loop running, which async tests cannot bear.
@pytest.fixture(scope="module")
def browser():
    if not (path := find_browser()):
        pytest.skip(NO_BROWSER)
    with chromium(path) as launched:
        yield launched


@pytest.fixture
def visit(browser, saver):
    """Serve the viewer as the command does, and return a page that has opened its link."""
    errors = []

    def visit(graph=None, store=None, writable=False, **options):
        site = Site(saver, graph, store, (lambda _: nullcontext(saver)) if writable else None)
        gate, base = stack.enter_context(serving(lambda port: TokenGate(site, port)))
        page = stack.enter_context(browser.new_context(base_url=base, **options)).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        page.goto(f"?token={gate.token}")
        return page

    with ExitStack() as stack:
        yield visit
    assert errors == []
