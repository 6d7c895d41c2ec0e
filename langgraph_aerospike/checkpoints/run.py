"""One run's view of its thread, by which a save that would not continue that thread is refused.

A run loads a thread once, and then saves many times, from its own copy of the state. Meanwhile the
thread can be deleted or redacted, or another run can go on from the same checkpoint. So a
`GraphRun` notes what the load saw, and each of its saves compares that with the header, inside the
commit.

The header counts the thread's saves, and names the run that made the last one. Of two runs from
one head, the first to save anything therefore owns the thread, and the other stores nothing.
"""

from typing import Self

from langgraph_aerospike.concurrency import random_id
from langgraph_aerospike.errors import ConflictError
from langgraph_aerospike.storage.format import Header
from langgraph_aerospike.storage.locks import Claim
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction


class GraphRun:
    """A run of a graph with its subgraphs, or one `update_state`.

    Args:
        thread: As the run loaded it.
        claim: The lock that this process held on the thread then.
        is_at_head: False if it asked for a checkpoint by its id, and so means to make a branch.
    """

    def __init__(
        self, thread_id: str, thread: Snapshot, claim: Claim | None, *, is_at_head: bool
    ) -> None:
        self.thread_id = thread_id
        self.claim = claim
        self.token = random_id()
        self._thread_key = thread.key
        self._is_at_head = is_at_head
        self._saw = _progress(thread.header)
        self._redactions = thread.header.redactions
        self._deleted_at = thread.deleted_at

    def __deepcopy__(self, memo: object) -> Self:
        # It travels in the run's config, which nodes copy.
        return self

    def is_on(self, thread_key: bytes) -> bool:
        return thread_key == self._thread_key

    def check(self, txn: Transaction) -> None:
        header = txn.header
        # The stored time is rounded, and a deletion adds more than that.
        if txn.base.deleted_at > self._deleted_at + 1e-4:
            raise ConflictError(
                f"Thread {self.thread_id!r} was deleted while this run was under way. Nothing was "
                "saved. A new run on that id starts a new conversation."
            )
        if header.redactions > self._redactions:
            raise ConflictError(
                f"Thread {self.thread_id!r} was redacted while this run was under way, and the run "
                "still holds the old text. Nothing was saved. Resume the thread."
            )
        # A thread that has expired holds nothing that this run could displace.
        is_own = header.writer == self.token or _progress(header) in (
            self._saw,
            _progress(Header()),
        )
        if self.claim:
            self.claim.check(txn, is_overtaken=not is_own)
        if self._is_at_head and not is_own:
            raise ConflictError(
                f"Another run or update has saved to thread {self.thread_id!r} since this one "
                "loaded it, so this one's steps are not saved. Read the thread's state, and send "
                "the input again if it is not there. To make runs wait for each other, put each "
                "inside `with saver.lock(thread_id):`."
            )


def count_save(header: Header, run: GraphRun | None) -> None:
    header.saves += 1
    header.writer = run.token if run else 0


def _progress(header: Header) -> tuple[int, bytes]:
    # The latest id also moves when checkpoints are copied in or removed, which counts no save.
    return header.saves, header.latest
