"""The *journal*: what a guarded run stores beside LangGraph's own writes.

Each entry lies among the tasks of the root checkpoint at which it was made, under a channel that no
load returns. So pruning, copying and redacting treat it as they do any write. A step's entry is
removed by the commit that stores its task's result, and a run that ends well leaves none.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct

from langgraph_aerospike.checkpoints import items
from langgraph_aerospike.checkpoints.items import (
    JOURNAL,
    ROOT,
    StoredWrite,
    TaskItem,
    checkpoint_key,
    step_at,
    task_key,
)
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.storage import Snapshot, Transaction, Value, to_bytes, to_text

RESUMPTION, FAILURE = "resumption", "failure"
"""The keys of the entries that are about a whole run. Those of steps are hashes."""

SHARED_QUESTIONS = "shared questions"
"""The key under which a rebased fork lists the questions that stand for its original's."""
State = Literal["open", "done", "asked", "note", "fork"]
_OPEN = JOURNAL + "open"


class JournalEntry(Struct, frozen=True):
    """A step that is `open` may have started, and has no result. One that `asked` has answers."""

    at: str
    """The id of a root checkpoint."""
    state: State
    facts: Mapping[str, Any]


class Entries(Struct):
    """Changes to a journal, serialized. `None` removes an entry."""

    changes: dict[tuple[bytes, str], tuple[State, Value] | None]

    @classmethod
    def of(cls, codec: Codec, new: Mapping[tuple[str, str], JournalEntry | None]) -> "Entries":
        """Take entries by checkpoint and key. One whose result cannot be stored stays as it is."""
        changes: dict[tuple[bytes, str], tuple[State, Value] | None] = {}
        for (at, key), entry in new.items():
            if entry is None:
                changes[to_bytes(at), key] = None
            elif value := _dumped(codec, entry):
                changes[to_bytes(at), key] = entry.state, value
        return cls(changes)

    def stage(self, txn: Transaction) -> None:
        for (at, key), change in self.changes.items():
            name = b"\0" + key.encode()
            place = task_key(checkpoint_key(ROOT, at), name)
            old = items.get(txn.view, place, TaskItem)
            if change:
                write = StoredWrite(0, b"", JOURNAL + change[0], txn.add(change[1]), b"")
                items.put(txn, place, TaskItem(name, [write]))
            elif old:
                txn.remove(place)
            opened = bool(change and change[0] == "open") - open_count([old] if old else [])
            if opened:
                count = txn.header.open_steps + opened
                txn.summarize(open_steps=count, open_at=at if count else b"")


def read(
    snapshot: Snapshot, codec: Codec, at: bytes, state: State | None = None
) -> dict[str, JournalEntry]:
    """Return the entries at a root checkpoint by their keys, by default in any state."""
    tasks = step_at(snapshot, checkpoint_key(ROOT, at)).tasks
    wanted = JOURNAL + (state or "")
    writes = {t.id: w for t in tasks for w in t.writes if w.channel.startswith(wanted)}
    load = codec.loader(snapshot, [write.value for write in writes.values()])
    states: dict[bytes, Any] = {n: w.channel.removeprefix(JOURNAL) for n, w in writes.items()}
    return {
        name[1:].decode(): JournalEntry(to_text(at), states[name], load(write.value))
        for name, write in writes.items()
    }


def open_count(tasks: Iterable[TaskItem]) -> int:
    return sum([write.channel == _OPEN for task in tasks for write in task.writes])


def _dumped(codec: Codec, entry: JournalEntry) -> Value | None:
    """LangGraph stores neither a call's arguments nor its bare result, so they may be anything."""
    described = {**entry.facts, "arguments": None}
    for facts in (entry.facts, described):
        try:
            return codec.dump(dict(facts), "a step")
        except (TypeError, ValueError):
            if entry.state != "done" and facts is described:
                raise
            described["arguments"] = repr(entry.facts.get("arguments"))[:1000]
    return None
