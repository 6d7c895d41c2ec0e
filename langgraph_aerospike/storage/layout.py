"""The names of sets and indexes, and the keys of records and items."""

import re
from hashlib import sha256

from langgraph_aerospike.engines.protocol import Index
from langgraph_aerospike.errors import UsageError

# An item's key starts with its space. The root namespace sorts last, so that an ordinary
# step only ever adds to the end of the thread.
TRANSCRIPTS = b"\x01"
SUBGRAPHS = b"\x02"
ROOT = b"\x03"
END = b"\xff"
"""Sorts after any text, because UTF-8 never holds this byte."""

_SUBGRAPH_SPACE_SIZE = 17
_LONGEST_PLAIN_TASK_ID = 36


class Layout:
    def __init__(self, prefix: str) -> None:
        if not (isinstance(prefix, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,40}", prefix)):
            raise UsageError(
                f"The prefix {prefix!r} cannot name sets and indexes. "
                "Use 1 to 40 ASCII letters, digits, '_' or '-'."
            )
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


def part_key(thread_key: bytes, life: int, name: bytes) -> bytes:
    return sha256(b"\0" + thread_key + life.to_bytes(8) + name).digest()[:20]


def to_bytes(text: str) -> bytes:
    """Encode any text, lone surrogates too, so that the bytes sort as the text does."""
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def run_name(run_id: object) -> bytes:
    """Name the part that marks a thread as written by a run. Empty if there is no run."""
    return b"" if run_id is None else sha256(to_bytes(str(run_id))).digest()[:16]


def space_of(namespace: bytes) -> bytes:
    return SUBGRAPHS + sha256(namespace).digest()[:16] if namespace else ROOT


def space_in(key: bytes) -> bytes:
    return ROOT if key.startswith(ROOT) else key[:_SUBGRAPH_SPACE_SIZE]


def checkpoint_key(space: bytes, checkpoint_id: bytes) -> bytes:
    return space + checkpoint_id.replace(b"\0", b"\0" + END) + b"\0"


def task_key(checkpoint: bytes, task_id: bytes) -> bytes:
    # LangGraph's ids are UUIDs, and hashing one would cost a step over 1 percent.
    if len(task_id) > _LONGEST_PLAIN_TASK_ID:
        task_id = END + sha256(task_id).digest()
    return checkpoint + b"\x01" + task_id


def after_tasks(checkpoint: bytes) -> bytes:
    """Return the first key past a checkpoint and its tasks."""
    return checkpoint + b"\x02"


def transcript_key(space: bytes, transcript_id: bytes) -> bytes:
    return TRANSCRIPTS + sha256(space + transcript_id).digest()[:16]


def entry_key(transcript: bytes, seq: int) -> bytes:
    return transcript + seq.to_bytes(8)
