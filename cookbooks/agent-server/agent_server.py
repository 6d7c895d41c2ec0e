"""Running `langgraph dev` for as long as a demo needs it, on loopback and with nothing sent out."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from langgraph_sdk import get_sync_client
from langgraph_sdk.client import SyncLangGraphClient

EMBEDDED = "embedded:///"
QUIET = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
    "OTEL_ENABLED": "false",
}
# With one of these keys, the server reports its usage.
ACCOUNT_SETTINGS = ("LANGSMITH_", "LANGCHAIN_", "LANGGRAPH_", "LSD_")


@contextmanager
def agent_server(project: Path, url: str, prefix: str) -> Iterator[SyncLangGraphClient]:
    """Serve the langgraph.json in `project`, on the saver at `url`."""
    if url.startswith(EMBEDDED):
        # The server runs in another folder.
        url = EMBEDDED + str(Path(url.removeprefix(EMBEDDED)).resolve())
    settings = {k: v for k, v in os.environ.items() if not k.startswith(ACCOUNT_SETTINGS)}
    settings |= {**QUIET, "AEROSPIKE_URL": url, "AEROSPIKE_PREFIX": prefix}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "langgraph_cli", "dev", "--no-browser", "--no-reload"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    # The server keeps its own list of threads and runs in its working folder.
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w") as log:
        shutil.copytree(project, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
        server = subprocess.Popen(command, cwd=folder, env=settings, stdout=log, stderr=log)
        try:
            _wait_until_listening(server, port)
            with get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None) as client:
                yield client
        except BaseException:
            ending = Path(log.name).read_text()[-4000:]
            print(f"The Agent Server's log ends:\n{ending}", file=sys.stderr)
            raise
        finally:
            server.terminate()
            server.wait()


def _wait_until_listening(server: subprocess.Popen, port: int) -> None:
    deadline = time.monotonic() + 180
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    sys.exit("The Agent Server did not start.")
