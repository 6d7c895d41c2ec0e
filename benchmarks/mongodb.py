"""MongoDB with default settings, on loopback, in a temporary folder."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.servers import free_ports


@contextmanager
def mongodb() -> Iterator[str | None]:
    """Yield its URL, or `None` if it is not installed. The client waits for it to start."""
    if shutil.which("mongod") is None:
        yield None
        return
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory(prefix="mongodb-") as folder:
        command = ["mongod", "--dbpath", folder, "--bind_ip", "127.0.0.1", "--port", str(port)]
        with subprocess.Popen([*command, "--nounixsocket"], stdout=subprocess.DEVNULL) as server:
            try:
                yield f"mongodb://127.0.0.1:{port}/?directConnection=true"
            finally:
                server.terminate()
