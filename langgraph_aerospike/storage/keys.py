"""The names of sets and indexes, and the keys of records."""

from hashlib import sha256

from langgraph_aerospike.engines.protocol import Index


class Layout:
    """The two sets and four indexes under one prefix."""

    def __init__(self, prefix: str) -> None:
        self._salt = bytes([len(prefix)]) + prefix.encode()
        self.threads = f"{prefix}_threads"
        self.parts = f"{prefix}_parts"
        self.threads_by_tag = Index(self.threads, "tags", "ints")
        self.threads_by_minute = Index(self.threads, "minute", "int")
        self.parts_by_thread = Index(self.parts, "thread", "bytes")
        self.parts_by_run = Index(self.parts, "run", "bytes")
        self.indexes = (
            self.threads_by_tag,
            self.threads_by_minute,
            self.parts_by_thread,
            self.parts_by_run,
        )

    def thread_key(self, thread_id: str) -> bytes:
        return sha256(self._salt + to_bytes(thread_id)).digest()[:20]


def part_key(thread_key: bytes, incarnation: int, name: bytes) -> bytes:
    return sha256(b"\0" + thread_key + incarnation.to_bytes(8) + name).digest()[:20]


def to_bytes(text: str) -> bytes:
    """Encode any text, lone surrogates too, so that the bytes sort as the text does."""
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
