"""PostgreSQL and MongoDB with default settings, on loopback, in temporary folders."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pymongo

from tests.support.servers import free_ports


def _program(name: str) -> str | None:
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return shutil.which(name) or (str(debian[-1]) if debian else None)


@contextmanager
def _running(command: list[str], ping: Callable[[], object], user: str | None) -> Iterator[None]:
    server = subprocess.Popen(
        command, user=user, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        for attempts_left in reversed(range(100)):
            try:
                ping()
                break
            except psycopg.OperationalError:
                if not attempts_left:
                    raise
                time.sleep(0.1)
        yield
    finally:
        # SIGINT, because at SIGTERM PostgreSQL waits for its clients.
        server.send_signal(2)
        server.wait()


@contextmanager
def postgres() -> Iterator[str | None]:
    initdb = _program("initdb")
    if initdb is None:
        yield None
        return
    # PostgreSQL does not run as root.
    user = "nobody" if os.geteuid() == 0 else None
    (port,) = free_ports(1)
    url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        setup = [initdb, "-D", folder, "-U", "postgres", "-A", "trust", "-E", "UTF8"]
        subprocess.run(setup, user=user, cwd=folder, check=True, capture_output=True)
        program = str(Path(initdb).resolve().with_name("postgres"))
        command = [program, "-D", folder, "-h", "127.0.0.1", "-p", str(port), "-k", folder]
        with _running(command, lambda: psycopg.connect(url).close(), user):
            yield url


@contextmanager
def mongodb() -> Iterator[str | None]:
    if shutil.which("mongod") is None:
        yield None
        return
    (port,) = free_ports(1)
    url = f"mongodb://127.0.0.1:{port}/?directConnection=true"

    def ping() -> None:
        with pymongo.MongoClient(url) as client:
            client.admin.command("ping")

    with tempfile.TemporaryDirectory(prefix="mongodb-") as folder:
        command = ["mongod", "--dbpath", folder, "--bind_ip", "127.0.0.1", "--port", str(port)]
        with _running([*command, "--nounixsocket"], ping, None):
            yield url
