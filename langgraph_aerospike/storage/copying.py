"""Copying a thread, or part of it, into a new thread that shares no record with it."""

from collections.abc import Mapping

from langgraph_aerospike.errors import ConflictError, NotFoundError
from langgraph_aerospike.storage import chunks, expiry
from langgraph_aerospike.storage.format import runs_in, values_in
from langgraph_aerospike.storage.layout import to_text
from langgraph_aerospike.storage.rewriting import all_steps, rewrite
from langgraph_aerospike.storage.snapshot import Snapshot, Step
from langgraph_aerospike.storage.store import Store
from langgraph_aerospike.storage.transaction import Transaction

Selection = Mapping[tuple[str, str], bool]
"""Checkpoints by namespace and id, each with whether its pending writes go along."""


def copy(
    store: Store, source_id: str, target_id: str, ttl: int | None, only: Selection | None
) -> None:
    lives_tried: set[int] = set()

    def copy_from(source: Snapshot) -> None:
        steps = all_steps(source)
        kept = [s for s in steps.values() if s.live or not s.checkpoint]
        if only is not None:
            kept = _select(kept, only)
        if not any(step.live for step in kept) or (only is not None and len(kept) < len(only)):
            raise NotFoundError(
                f"Thread {source_id!r} does not exist, or has lost the checkpoints to copy. "
                "threads() lists what is stored."
            )

        newest = next(step.key for step in kept if step.live)

        def build(txn: Transaction) -> None:
            if txn.state.life in lives_tried and txn.base.step(newest).live:
                # An attempt whose answer was lost has landed.
                return
            if txn.state.count:
                raise ConflictError(
                    f"Thread {target_id!r} already has history. "
                    "Choose another id, or delete that thread first."
                )
            lives_tried.add(txn.state.life)
            txn.tags, txn.state.metadata = source.tags, source.state.metadata
            items = rewrite(txn, source, steps, kept)
            values = [value for item in items for value in values_in(item)]
            values += [txn.state.metadata] if txn.state.metadata else []
            if names := chunks.names_in(source.parts, values):
                txn.borrowed = (source.parts, names)
            txn.runs = {run for item in items for run in runs_in(item)}

        expiry.write(store, target_id, ttl, build)

    store.read_thread(source_id, copy_from)


def _select(steps: list[Step], only: Selection) -> list[Step]:
    named = {(to_text(s.live.namespace), to_text(s.live.id)): s for s in steps if s.live}
    return [
        step if only[name] else step._replace(tasks=[])
        for name, step in named.items()
        if name in only
    ]
