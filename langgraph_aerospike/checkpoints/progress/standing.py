"""Where a thread stands: what a run, or a person, has to know before it goes on."""

from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from langgraph_aerospike.checkpoints import items
from langgraph_aerospike.checkpoints.items import CheckpointItem, checkpoint_key, space_of
from langgraph_aerospike.checkpoints.progress import journal
from langgraph_aerospike.checkpoints.progress.journal import FAILURE, JournalEntry
from langgraph_aerospike.checkpoints.progress.run import mark_of
from langgraph_aerospike.checkpoints.progress.status import errors_in, head_of, status_at_head
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.compat import PLUMBING
from langgraph_aerospike.reports import Doubt
from langgraph_aerospike.storage import Snapshot, to_bytes, to_text


class Standing(Struct):
    """One snapshot of a thread. `stored_status` is from `present_status`."""

    snapshot: Snapshot
    codec: Codec
    stored_status: str

    @property
    def status(self) -> str:
        return self.stored_status or status_at_head(self.snapshot, self.codec)

    @property
    def head_id(self) -> str:
        return to_text(self.snapshot.header.latest)

    @property
    def owner(self) -> str:
        """The name of the guarded graph whose thread this is, if it is any's."""
        return to_text(self.snapshot.header.owner)

    @property
    def run_note(self) -> bytes:
        """What the last guarded run said of itself."""
        return self.snapshot.header.run_note

    @property
    def fork_state(self) -> str:
        return self.snapshot.header.fork_state

    @property
    def forked_at(self) -> str:
        return to_text(self.snapshot.header.forked_at)

    @property
    def mark(self) -> int:
        return mark_of(self.snapshot.header)

    @property
    def origin_mark(self) -> int:
        return self.snapshot.header.origin_mark

    @property
    def redactions(self) -> int:
        return self.snapshot.header.redactions

    def fork_notes(self) -> dict[str, JournalEntry]:
        """Return what a rebase has noted, which lies at the checkpoint that it began from."""
        return journal.read(self.snapshot, self.codec, self.snapshot.header.forked_at, "fork")

    def journal(self) -> dict[str, JournalEntry]:
        return journal.read(self.snapshot, self.codec, self.snapshot.header.latest)

    def open_entries(self) -> dict[str, JournalEntry]:
        """These can lie behind the head, if a fork or an unguarded run has moved that."""
        header = self.snapshot.header
        if not header.open_steps:
            return {}
        return journal.read(self.snapshot, self.codec, header.open_at, "open")

    def doubts(self) -> tuple[Doubt, ...]:
        """Return the steps that may have started and have no result, the earliest first."""
        found = [] if self.stored_status == "running" else self.open_entries().items()
        doubts = (
            Doubt(
                key,
                entry.facts["kind"],
                entry.facts["name"],
                self._arguments(entry),
                datetime.fromtimestamp(entry.facts["since"], UTC),
            )
            for key, entry in found
        )
        return tuple(sorted(doubts, key=lambda doubt: doubt.since))

    def error(self) -> str | None:
        """Return what the last run raised, if it did."""
        if self.status != "failed":
            return None
        notes = journal.read(self.snapshot, self.codec, self.snapshot.header.latest, "note")
        if FAILURE in notes:
            return str(notes[FAILURE].facts["error"])
        raised = errors_in(head_of(self.snapshot).tasks)
        texts = map(str, map(self.codec.loader(self.snapshot, raised), raised))
        return "; ".join(dict.fromkeys(texts)) or None

    def _arguments(self, entry: JournalEntry) -> Any:
        """A node's are its state, which the journal does not repeat."""
        if not (place := entry.facts.get("state_at")):
            return entry.facts["arguments"]
        key = checkpoint_key(space_of(to_bytes(place[0])), to_bytes(place[1]))
        found = items.get(self.snapshot, key, CheckpointItem)
        stored = found.values if found else {}
        values = {c: v for c, v in stored.items() if not c.startswith(PLUMBING)} or stored
        load = self.codec.loader(self.snapshot, values.values())
        return {channel: load(value) for channel, value in values.items()}
