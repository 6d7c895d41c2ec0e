"""PostgreSQL with default settings, on loopback, in a temporary folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.servers import free_ports


@contextmanager
def postgres():
    """Yield its URL, or `None` if it is not installed."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    pg_ctl = shutil.which("pg_ctl") or (debian and debian[-1])
    if not pg_ctl:
        yield None
        return
    # PostgreSQL does not run as root.
    user = "nobody" if os.geteuid() == 0 else None
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:

        def control(*words):
            command = [pg_ctl, "-D", folder, *words]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        control("init", "-o", "-U postgres -A trust -E UTF8")
        control("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
        finally:
            control("stop", "-m", "fast")
