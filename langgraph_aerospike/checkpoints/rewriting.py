"""Writing a thread anew from some of its checkpoints, with all that those depend on.

Pruning, deleting runs and copying differ only in what they choose and where it goes.
"""

from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter

from langgraph_aerospike.checkpoints import catalog, items, owners, transcripts
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.items import (
    AnyItem,
    CheckpointItem,
    StoredWrite,
    TaskItem,
    checkpoint_key,
    space_in,
    task_key,
)
from langgraph_aerospike.checkpoints.model import Selection, ThreadDates
from langgraph_aerospike.checkpoints.steps import Step, all_steps, step_at
from langgraph_aerospike.errors import ConflictError, NotFoundError
from langgraph_aerospike.storage import chunks
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.keys import to_text
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction


def copy(
    database: Database,
    codec: Codec,
    source_id: str,
    target_id: str,
    ttl: int | None,
    only: Selection | None,
    *,
    is_fork: bool,
    dates: ThreadDates | None,
) -> None:
    """Copy a thread, or a part of it, into a new thread that shares no record with it."""
    incarnations_tried: set[int] = set()

    def copy_from(source: Snapshot) -> None:
        steps = all_steps(source)
        kept = _steps_to_copy(source_id, steps, only)
        newest = next(step.key for step in kept if step.live)

        def build(txn: Transaction) -> None:
            header = txn.header
            if header.incarnation in incarnations_tried and step_at(txn.base, newest).live:
                # An attempt whose answer was lost has landed.
                return
            if header.count:
                raise ConflictError(
                    f"Thread {target_id!r} already has history. "
                    "Choose another id, or delete that thread first."
                )
            incarnations_tried.add(header.incarnation)
            header.forked_from = source.header.thread_id if is_fork else source.header.forked_from
            _fill(txn, codec, source, steps, kept)
            if dates:
                catalog.set_dates(header, dates)

        # A fork is often made by a tool that does not know the application's ttl.
        inherited = None if only is None else source.header.ttl
        database.write(target_id, build, ttl or inherited)

    database.read(source_id, copy_from)


def _steps_to_copy(
    source_id: str, steps: Mapping[bytes, Step], only: Selection | None
) -> list[Step]:
    if only is None:
        # No stubs: `rewrite` adds those that are needed.
        kept = [step for step in steps.values() if step.live or not step.checkpoint]
    else:
        live = [(step.live, step) for step in steps.values() if step.live]
        by_id = {(to_text(item.namespace), to_text(item.id)): step for item, step in live}
        kept = [s if only[at] else s._replace(tasks=[]) for at, s in by_id.items() if at in only]
    if not any(step.live for step in kept) or len(kept) < len(only or ()):
        raise NotFoundError(
            f"Thread {source_id!r} does not exist, or has lost the checkpoints to copy. "
            "threads() lists what is stored."
        )
    return kept


def _fill(
    txn: Transaction, codec: Codec, source: Snapshot, steps: Mapping[bytes, Step], kept: list[Step]
) -> None:
    """Give a new thread the kept steps, the source's metadata, and its own copy of their chunks."""
    txn.tags = source.tags
    copied = rewrite(txn, source, steps, kept)
    txn.runs = {run for item in copied for run in items.runs_in(item)}
    values = [value for item in copied for value in items.values_in(item)]
    if fixed := catalog.fixed_metadata(txn.base, codec):
        # It was given a title or an owner before it had any history, and keeps those.
        owners.check(txn.base, codec, catalog.metadata_of(source, codec))
        catalog.fix_metadata(txn, codec, source, fixed)
    elif metadata := source.header.metadata:
        txn.header.metadata = metadata
        values.append(metadata)
    txn.borrow(source.parts, values)
    if source.parts.cipher.is_encrypted and not txn.base.parts.cipher.is_encrypted:
        txn.move_to(source.parts.cipher.master)


def rewrite(
    txn: Transaction,
    source: Snapshot,
    steps: Mapping[bytes, Step],
    kept: Collection[Step],
) -> list[AnyItem]:
    """Make `kept` the whole of the thread. Return the items that it then holds.

    A kept step may have lost writes. It gets back those that a DeltaChannel needs.
    """
    chains = _delta_chains(steps, kept)
    chosen = {step.key: step for step in kept}
    for key, channels in chains.items():
        stub = _stub(steps[key], channels)
        chosen[key] = (
            _with_writes(chosen[key], stub) if key in chosen and chosen[key].live else stub
        )
    new: dict[bytes, AnyItem] = {}
    for key, checkpoint, tasks in chosen.values():
        new.update({key: checkpoint} if checkpoint else {})
        new.update({task_key(key, task.id): task for task in tasks})
    checkpoints = [step.checkpoint for step in chosen.values() if step.checkpoint]
    new.update(transcripts.needed_by(source, checkpoints))
    _summarize(txn, chosen.values())
    return replace_items(txn, source, new)


def replace_items(
    txn: Transaction, source: Snapshot, new: Mapping[bytes, AnyItem]
) -> list[AnyItem]:
    """Make these the thread's items, with no chunk that holds more than they read."""
    shorter = txn.trim(source.parts, {v for item in new.values() for v in items.values_in(item)})
    written = [items.with_values(item, lambda v: shorter.get(v, v)) for item in new.values()]
    txn.replaces_all = True
    for key, item in zip(new, written, strict=True):
        items.put(txn, key, item)
    return written


def has_unread_bytes(thread: Snapshot, steps: Iterable[Step]) -> bool:
    values = {v for step in steps if step.checkpoint for v in items.values_in(step.checkpoint)}
    return thread.header.truncated and bool(chunks.trimmed(thread.parts, values)[0])


def _delta_chains(steps: Mapping[bytes, Step], kept: Iterable[Step]) -> dict[bytes, set[str]]:
    """Map each ancestor to the channels that a kept checkpoint rebuilds through it."""
    # From the whole thread, because LangGraph also rebuilds a channel that once was a DeltaChannel.
    deltas = {c for step in steps.values() if step.checkpoint for c in step.checkpoint.deltas}
    chains: dict[bytes, set[str]] = {}
    for step in kept:
        checkpoint = step.live
        channels = deltas & checkpoint.versions.keys() if checkpoint else set()
        while checkpoint and (channels := {c for c in channels if not checkpoint.holds(c)}):
            key = checkpoint_key(space_in(step.key), checkpoint.parent)
            checkpoint = steps[key].checkpoint if key in steps else None
            if checkpoint:
                channels -= chains.setdefault(key, set())
                chains[key] |= channels
    return chains


def _stub(step: Step, channels: set[str]) -> Step:
    old = step.checkpoint
    assert old is not None
    values = {c: value for c, value in old.values.items() if c in channels}
    pointers = {c: pointer for c, pointer in old.pointers.items() if c in channels}
    stub = CheckpointItem(
        old.namespace, old.id, old.parent, None, {}, values, pointers, sorted(channels)
    )
    tasks = [
        TaskItem(task.id, [w for w in task.writes if w.channel in channels]) for task in step.tasks
    ]
    return Step(step.key, stub, [task for task in tasks if task.writes])


def _with_writes(step: Step, needed: Step) -> Step:
    writes: dict[bytes, dict[int, StoredWrite]] = {}
    for task in [*step.tasks, *needed.tasks]:
        writes.setdefault(task.id, {}).update((write.index, write) for write in task.writes)
    return step._replace(
        tasks=[TaskItem(name, list(slots.values())) for name, slots in writes.items()]
    )


def _summarize(txn: Transaction, steps: Collection[Step]) -> None:
    header = txn.header
    roots = {step.live.id: step for step in steps if step.live and not step.live.namespace}
    header.count = sum(step.live is not None for step in steps)
    if header.asked <= header.latest:
        # Otherwise it names a checkpoint that is still to come.
        newest = max(roots, default=b"")
        tasks = sorted(roots[newest].tasks, key=attrgetter("id")) if roots else []
        catalog.note_questions(txn, newest, catalog.open_questions(tasks))
    header.latest = max(roots, default=b"")
    header.run = b""
    catalog.tag_if_waiting(txn)
