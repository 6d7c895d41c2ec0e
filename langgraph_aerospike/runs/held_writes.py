"""A rebased fork's writes to the store. They wait in its journal until it is promoted."""

from collections.abc import Mapping
from typing import Any

from langgraph.store.base import BaseStore, PutOp

from langgraph_aerospike.checkpoints import JournalEntry, Thread
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.overlay import HeldWrite, Overlay
from langgraph_aerospike.runs.interception import step_key
from langgraph_aerospike.runtime import Wait


def writes_held_in(notes: Mapping[str, JournalEntry]) -> list[HeldWrite]:
    """Return them from a fork's notes, the earliest first."""
    writes = []
    for facts in (note.facts for note in notes.values() if "put" in note.facts):
        labels, *rest = facts["put"]
        writes.append(HeldWrite(PutOp(tuple(labels), *rest), facts["time"]))
    return sorted(writes, key=lambda write: write.time)


def overlay_of(
    graph: Any, fork: Thread, forked_at: str, notes: Mapping[str, JournalEntry], as_of: float | None
) -> Overlay:
    def keep(store: BaseStore, write: HeldWrite) -> Wait:
        if store is not graph.store:
            raise UsageError(
                "A step of a rebased fork writes to a store that is not its graph's, so promote "
                "could not make that write. Compile the graph with that store=."
            )
        note = JournalEntry(forked_at, "fork", {"put": [*write.op], "time": as_of or write.time})
        notes = {(forked_at, step_key(*write.op[:2])): note}
        return Wait.blocking(lambda: fork.note_fork(notes=notes))

    return Overlay(graph.store, writes_held_in(notes), keep)
