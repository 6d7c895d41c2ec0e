"""A proxy that adds 1 ms each way, in a process of its own so that it takes no GIL from a saver."""

import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from urllib.parse import urlsplit

from tests.support.proxy import Proxy

Meter = Callable[[], tuple[int, int]]
"""Returns the requests and the bytes so far."""


def _serve(port: int, pipe: Connection) -> None:
    with Proxy(port, delay=0.001) as proxy:
        pipe.send(proxy.port)
        while pipe.recv():
            pipe.send((proxy.requests, proxy.bytes))


@contextmanager
def delayed(url: str) -> Iterator[tuple[str, Meter]]:
    address = urlsplit(url)
    if address.hostname not in ("127.0.0.1", "localhost") or address.port is None:
        raise SystemExit("The network table needs URLs with 127.0.0.1 and a port. Leave it out.")
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=_serve, args=(address.port, theirs)
    )
    process.start()

    def meter() -> tuple[int, int]:
        ours.send(True)
        return ours.recv()

    try:
        yield url.replace(f":{address.port}", f":{ours.recv()}"), meter
    finally:
        ours.send(False)
        process.join()
