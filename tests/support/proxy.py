"""A loopback TCP proxy that can delay, stall and cut connections, and counts their traffic."""

import queue
import socket
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, target_port, delay=0.0):
        self.requests = 0
        self.bytes = 0
        self.flowing = threading.Event()
        self.flowing.set()
        self.refusing = False
        self.drop_reply_to = None
        """Bytes. The next request that holds them arrives, and its answer does not."""
        self._target_port = target_port
        self._delay = delay
        self._sockets = set()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = self._listener.getsockname()[1]
        _spawn(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        _hang_up(self._listener)
        self.cut()
        self.flowing.set()

    def cut(self):
        _hang_up(*list(self._sockets))

    def _accept(self):
        # A socket error is how each of these loops learns that its connection has ended.
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.refusing:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self._target_port))
                line = {"answered": True, "doomed": False}
                for source, sink in ((client, server), (server, client)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.add(source)
                    in_flight = queue.SimpleQueue()
                    _spawn(self._receive, source, in_flight, line, source is client)
                    _spawn(self._deliver, sink, in_flight)

    def _receive(self, source, in_flight, line, from_client):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if line["doomed"] and not from_client:
                    break
                if from_client and self.drop_reply_to and self.drop_reply_to in data:
                    line["doomed"], self.drop_reply_to = True, None
                self.bytes += len(data)
                self.requests += from_client and line["answered"]
                line["answered"] = not from_client
                in_flight.put((time.monotonic() + self._delay, data))
        in_flight.put(None)

    def _deliver(self, sink, in_flight):
        with suppress(OSError):
            for due, data in iter(in_flight.get, None):
                time.sleep(max(0, due - time.monotonic()))
                self.flowing.wait()
                sink.sendall(data)
        self._sockets.discard(sink)
        _hang_up(sink)


def _spawn(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _hang_up(*sockets):
    for connection in sockets:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        connection.close()
