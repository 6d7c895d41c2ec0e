"""One run's view of its thread, by which a save that would not continue that thread is refused.

A run loads a thread once, and then saves many times, from its own copy of the state. Meanwhile the
thread can be deleted or redacted, or another run can go on from the same checkpoint. So a
`GraphRun` notes what the load saw, and each of its saves compares that with the header, inside the
commit.

The header counts the thread's `saves` and `redactions`, and names as `writer` the run that saved
last. Of two runs from one head, the first to save anything therefore owns the thread, and the other
stores nothing.
"""

import asyncio
import re
import time
from collections.abc import Iterator
from hashlib import sha256
from typing import Self

from langgraph_aerospike.errors import ConflictError
from langgraph_aerospike.runtime import Job, random_id
from langgraph_aerospike.storage import Claim, Header, Snapshot, Transaction, encode, to_text

# From the end of one of a run's saves to the start of the next, with some to spare.
_LOOP_TURNS = 8
_PAUSE_SECONDS = 0.025
# A run that is still going would keep its saves coming.
_LONGEST_SETTLING = 5
_UUID6 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-6([0-9a-f]{3})-")
_UUID_TICKS_BEFORE_1970 = 0x01B21DD213814000
_SKEW_WORTH_WAITING_FOR = 1.0


class GraphRun:
    """A run of a graph with its subgraphs, or one `update_state`.

    Args:
        thread: As the run loaded it.
        claim: The lock that this process held on the thread then.
        is_at_head: False if it asked for a checkpoint by its id, and so means to make a branch.
        runs_steps: False for an `update_state`, which leaves no save to the background.
    """

    def __init__(
        self,
        thread_id: str,
        thread: Snapshot,
        claim: Claim | None,
        *,
        is_at_head: bool,
        runs_steps: bool = True,
    ) -> None:
        self.thread_id = thread_id
        self.claim = claim
        self.token = random_id()
        self._thread_key = thread.key
        self._is_at_head, self._runs_steps = is_at_head, runs_steps
        self._saw = _progress(thread.header)
        self._redactions = thread.header.redactions
        self._deleted_at = thread.deleted_at
        self.last_save: Job[None] | None = None
        """Saves to one thread end in order, so all of the run's have ended once this has."""
        self._settled: Job[None] | None = None
        self._checkpoint_id = to_text(thread.header.latest)
        self._stopped_at: str | None = None

    def __deepcopy__(self, memo: object) -> Self:
        # It travels in the run's config, which nodes copy.
        return self

    def is_on(self, thread_key: bytes) -> bool:
        return thread_key == self._thread_key

    def note_checkpoint(self, checkpoint_id: str, *, is_last: bool) -> None:
        self._checkpoint_id = checkpoint_id
        if is_last or not self._runs_steps:
            self.note_stop(checkpoint_id)

    def note_stop(self, checkpoint_id: str) -> None:
        self._stopped_at = checkpoint_id

    def settle(self) -> None:
        """Wait for the saves of a stream that was left at a chunk, and not closed.

        LangGraph makes them in the background, and hands over each checkpoint only once the one
        before it is stored. So they are all in if the run has stopped, or a pause brings no more.
        """
        for save in self._unsettled():
            save.wait_for_end()
            if self._stopped_at != self._checkpoint_id:
                time.sleep(_PAUSE_SECONDS)

    async def settled(self) -> None:
        for save in self._unsettled():
            # Its run reports a failure.
            await save.ended()
            for _ in range(_LOOP_TURNS if self._stopped_at != self._checkpoint_id else 0):
                await asyncio.sleep(0)

    def _unsettled(self) -> Iterator[Job[None]]:
        deadline = time.monotonic() + _LONGEST_SETTLING
        while (
            (save := self.last_save) and save is not self._settled and time.monotonic() < deadline
        ):
            yield save
            self._settled = save

    def speaks_for(self, txn: Transaction) -> bool:
        """Whether the run stores the thread's status itself."""
        return False

    def is_overtaken(self, header: Header) -> bool:
        # A thread that has expired holds nothing that this run could displace.
        return header.writer != self.token and _progress(header) not in (self._saw, (0, b""))

    def check(self, txn: Transaction) -> None:
        header = txn.header
        # The time is stored to the microsecond, and each deletion raises it by at least 1 ms.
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
        require_not_promoted(self.thread_id, header)
        if self.claim:
            check_lock(self.claim, self.thread_id, txn, is_overtaken=self.is_overtaken(header))
        if self._is_at_head and self.is_overtaken(header):
            raise ConflictError(
                f"Another run or update has saved to thread {self.thread_id!r} since this one "
                "loaded it, so this one's steps are not saved. Read the thread's state, and send "
                "the input again if it is not there. To make runs wait for each other, put each "
                "inside `with saver.lock(thread_id):`."
            )


def require_not_promoted(thread_id: str, header: Header) -> None:
    if header.fork_state == "promoted":
        raise ConflictError(
            f"The fork {thread_id!r} was promoted, so its conversation goes on in thread "
            f"{to_text(header.parent)!r}. Nothing was run or saved. Use that thread."
        )


def check_lock(claim: Claim, thread_id: str, txn: Transaction, *, is_overtaken: bool) -> None:
    """Refuse a save, unless its lock is held, or was left and nobody has come since."""
    if claim.holds(txn.base):
        return
    if not claim.was_left:
        raise ConflictError(
            f"This run has lost its lock on thread {thread_id!r}: it stalled, or could not reach "
            "the server, until the lock ran out. Nothing was saved. Take the lock again, and "
            "start from the thread's latest state."
        )
    if txn.base.lock or is_overtaken:
        raise ConflictError(
            f"This run went on after its lock on thread {thread_id!r} was left, and another has "
            "taken over. Nothing was saved. Let a run end inside the lock."
        )


def count_save(txn: Transaction, run: GraphRun | None) -> None:
    txn.summarize(saves=txn.header.saves + 1, writer=run.token if run else 0)


def mark_of(header: Header) -> int:
    """Return a number that any step or redaction of the thread alters."""
    fields = (header.created, header.latest, header.saves, header.redactions)
    return int.from_bytes(sha256(encode(fields)).digest()[:8])


def _progress(header: Header) -> tuple[int, bytes]:
    # The latest id also moves when checkpoints are copied in or removed, which counts no save.
    return header.saves, header.latest


def wait_out_small_skew(checkpoint_id: str) -> None:
    """Clocks always differ a little. A short wait puts the next checkpoint after this one."""
    if 0 < (ahead := made_at(checkpoint_id) - time.time()) <= _SKEW_WORTH_WAITING_FOR:
        time.sleep(ahead)


def made_at(checkpoint_id: str) -> float:
    """Return the time in one of LangGraph's ids, or zero for any other."""
    found = _UUID6.match(checkpoint_id)
    return (int("".join(found.groups()), 16) - _UUID_TICKS_BEFORE_1970) / 1e7 if found else 0
