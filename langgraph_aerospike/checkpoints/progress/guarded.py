"""The saves of a guarded run. They carry its journal and status, and the last frees its lock."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from langgraph.checkpoint.base import CheckpointTuple
from msgspec import Struct

from langgraph_aerospike.checkpoints.model import NewCheckpoint, NewWrites
from langgraph_aerospike.checkpoints.progress.journal import FAILURE, Entries, JournalEntry
from langgraph_aerospike.checkpoints.progress.run import GraphRun, count_save
from langgraph_aerospike.checkpoints.progress.status import status_at_head
from langgraph_aerospike.checkpoints.save import Save
from langgraph_aerospike.checkpoints.summary import Summary
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.storage import Claim, Snapshot, Transaction, to_bytes, to_text

JournalChanges = Mapping[tuple[str, str], JournalEntry | None]
"""By root checkpoint and key. `None` removes an entry."""


class Admission(Struct, frozen=True):
    """What is stored with the lock. A run that brings new input shows only with its first save."""

    note: bytes
    resumes: bool
    journal: JournalChanges = {}


class Ending(Struct, frozen=True):
    """How a guarded run ended. A question that is open, or nothing due, can overrule it."""

    status: str
    error: str = ""


class Rider(Struct, frozen=True):
    """What shares the commit of one of LangGraph's saves, or takes one of its own."""

    journal: JournalChanges = {}
    ending: Ending | None = None


class Companion(Protocol):
    """What the guard does at each load and save of its run."""

    def on_load(self, found: CheckpointTuple) -> CheckpointTuple: ...

    def on_save(self, new: NewCheckpoint | NewWrites, submit: Callable[[Rider], Save]) -> Save:
        """Queue the save, which it may change first, with whatever is to ride along."""


class GuardedRun(GraphRun):
    """A run that took its thread's lock before LangGraph loaded the thread."""

    claim: Claim
    companion: Companion

    def __init__(self, thread_id: str, thread: Snapshot, claim: Claim, owner: str) -> None:
        super().__init__(thread_id, thread, claim, is_at_head=True)
        self.token = claim.token
        self.just_locked: Snapshot | None = thread
        """The thread as the lock's commit left it, which spares the first load its request."""
        self.note = b""
        """What a later recovery has to know of this run. It holds none of the users' text."""
        self._owner = to_bytes(owner)

    def check(self, txn: Transaction) -> None:
        super().check(txn)
        self.mark_as_running(txn)

    def mark_as_running(self, txn: Transaction) -> None:
        header = txn.header
        if self.speaks_for(txn) and (header.status, header.run_note) != ("running", self.note):
            txn.summarize(run_note=self.note, owner=self._owner or header.owner, writer=self.token)
            Summary.set_status(txn, "running")

    def speaks_for(self, txn: Transaction) -> bool:
        return self.claim.holds_after(txn)


class RiddenSave(Save):
    """A guarded run's rider, with the save that carries it if there is one."""

    def __init__(self, run: GuardedRun, codec: Codec, rider: Rider, carrier: Save | None) -> None:
        super().__init__()
        self._run, self._codec, self._rider, self._carrier = run, codec, rider, carrier
        self._claim, self._has_freed_lock = run.claim, False
        if carrier:
            self.base_id, self.checkpoint_id = carrier.base_id, carrier.checkpoint_id
            self.kind = "" if rider.ending else carrier.kind

    def serialize(self) -> None:
        if self._carrier:
            self._carrier.serialize()
        self._entries = Entries.of(self._codec, self._rider.journal)

    def stage(self, txn: Transaction) -> None:
        if self._carrier:
            self._carrier.stage(txn)
        elif not txn.header.count:
            # The run has failed before its first checkpoint, and is not to leave a thread.
            txn.discard()
            return
        else:
            self._run.check(txn)
            count_save(txn, self._run)
        self._entries.stage(txn)
        if ending := self._rider.ending:
            self._stage_ending(txn, ending)

    def end(self, result: None, error: BaseException | None = None) -> None:
        if self._rider.ending and not error and self._has_freed_lock:
            self._claim.note_released()
        self._carrier = None
        super().end(result, error)

    def _stage_ending(self, txn: Transaction, ending: Ending) -> None:
        status = ending.status
        if status in ("stopped", "paused"):
            shown = status_at_head(txn.view, self._codec)
            overrules = shown == "done" or (shown == "waiting" and not txn.header.open_steps)
            status = shown if overrules else status
        elif ending.error:
            at = to_text(txn.header.latest)
            facts: dict[str, Any] = {"error": ending.error}
            Entries.of(self._codec, {(at, FAILURE): JournalEntry(at, "note", facts)}).stage(txn)
        Summary.set_status(txn, status)
        self._has_freed_lock = self._claim.stage_release(txn)
