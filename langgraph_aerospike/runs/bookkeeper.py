"""Keeping a run's journal in step with what its steps have done, in as few commits as can be.

A step's entry is stored as `open` before it starts. What happens to it after that waits for the
writes of its task. If those hold a result, the entry goes in the same commit. If not, what the step
did is stored with them, so that a resumed run does not do it again.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, RESUME

from langgraph_aerospike import schedules
from langgraph_aerospike.checkpoints import (
    RESUMPTION,
    Ending,
    GuardedRun,
    JournalChanges,
    JournalEntry,
    NewCheckpoint,
    NewWrites,
    Rider,
    Save,
    Thread,
)
from langgraph_aerospike.compat import CONTROL_CHANNELS, ERROR_SOURCE, NO_TASK
from langgraph_aerospike.runs.interception import StepCall
from langgraph_aerospike.runs.model import RunNote, StoredTask, stored_tasks
from langgraph_aerospike.runtime import Mutex


@dataclass
class _Booking:
    """A step's entry as it is now, and as it was last sent."""

    at: str
    entry: JournalEntry | None
    sent: JournalEntry | None
    tasks: frozenset[str] = frozenset()
    """A result of any of these makes the entry needless. None can, while the step is under way."""


class Bookkeeper:
    """The `Companion` of one guarded run."""

    def __init__(
        self,
        graph: Any,
        thread: Thread,
        run: GuardedRun,
        note: RunNote,
        journal: Mapping[str, JournalEntry],
    ) -> None:
        self.note = note
        self.tasks: dict[str, StoredTask] = {}
        """Of all the checkpoints that the run has loaded."""
        self.unsaved_tasks: set[str] = set()
        self.last_save: Save | None = None
        """The one that carries the run's ending, if one of LangGraph's does."""
        self._graph, self._thread, self._run = graph, thread, run
        self._bookings = {key: _Booking(e.at, e, e) for key, e in journal.items()}
        self._has_last_checkpoint = False
        self._lock = Mutex()

    def entry(self, key: str) -> JournalEntry | None:
        booking = self._bookings.get(key)
        return booking.entry if booking else None

    def book(self, call: StepCall, entry: JournalEntry | None, *, has_ended: bool) -> None:
        at = call.task.root_checkpoint_id
        with self._lock:
            if entry or call.key in self._bookings:
                booking = self._bookings.setdefault(call.key, _Booking(at, None, None))
                booking.entry = entry
                booking.tasks = frozenset(c.task.id for c in call.chain() if has_ended)

    def send(self, ending: Ending | None = None) -> Save:
        """Store all that is booked."""
        with self._lock:
            return self._thread.send(self._run, Rider(self._unsent(self._bookings), ending))

    def change_note(self, **changes: Any) -> None:
        """The next save stores it."""
        with self._lock:
            for name, value in changes.items():
                setattr(self.note, name, value)
            self._run.note = self.note.encoded()

    def on_load(self, found: CheckpointTuple) -> CheckpointTuple:
        if not found.pending_writes:
            return found
        # An unguarded run's bare answer would go to whichever question came next.
        writes = [write for write in found.pending_writes if write[:2] != (NO_TASK, RESUME)]
        self.tasks.update(stored_tasks(writes))
        return found._replace(pending_writes=writes)

    def on_save(self, new: NewCheckpoint | NewWrites, submit: Callable[[Rider], Save]) -> Save:
        with self._lock:
            journal = self._on_writes(new) if type(new) is NewWrites else {}
            if type(new) is NewCheckpoint and not new.at.namespace:
                journal = self._on_root_checkpoint(new)
            if self._has_last_checkpoint and not (self.unsaved_tasks or self.last_save):
                self.last_save = submit(Rider(journal, Ending("done")))
                return self.last_save
            return submit(Rider(journal))

    def _on_writes(self, new: NewWrites) -> JournalChanges:
        self.unsaved_tasks.discard(new.task_id)
        channels = {channel for channel, _ in new.writes}
        if ERROR in channels and ERROR_SOURCE not in channels:
            # A router has failed after its node. LangGraph would resume as if it had led nowhere.
            new.writes = [write for write in new.writes if write[0] in CONTROL_CHANNELS]
            channels &= CONTROL_CHANNELS
        own = {key: one for key, one in self._bookings.items() if new.task_id in one.tasks}
        if not channels <= CONTROL_CHANNELS:
            for key, booking in own.items():
                booking.entry = None
                del self._bookings[key]
        return self._unsent(own)

    def _on_root_checkpoint(self, new: NewCheckpoint) -> JournalChanges:
        if new.metadata.get("source") == "loop":
            self._has_last_checkpoint = not schedules.next_in(self._graph, new.checkpoint)
            if self.note.tries:
                self.change_note(tries=0)
        # The answers that the run was resumed with are now in a finished step's writes.
        resumption = self._bookings.pop(RESUMPTION, None)
        return {(resumption.at, RESUMPTION): None} if resumption else {}

    @staticmethod
    def _unsent(bookings: Mapping[str, _Booking]) -> JournalChanges:
        changes = {}
        for key, booking in bookings.items():
            if booking.entry is not booking.sent:
                changes[booking.at, key] = booking.sent = booking.entry
        return changes
