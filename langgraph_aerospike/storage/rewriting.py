"""Writing a thread anew from some of its checkpoints, with all that those depend on.

Pruning, deleting runs and copying differ only in what they choose and where it goes.
"""

from collections.abc import Collection, Iterable, Mapping

from langgraph_aerospike.storage import summary, transcripts
from langgraph_aerospike.storage.format import Checkpoint, Item, Task, Write
from langgraph_aerospike.storage.layout import END, SUBGRAPHS, checkpoint_key, space_in, task_key
from langgraph_aerospike.storage.snapshot import Snapshot, Step
from langgraph_aerospike.storage.transaction import Transaction


def all_steps(snapshot: Snapshot) -> dict[bytes, Step]:
    """Return the steps of every namespace by key, each namespace's newest first."""
    return {step.key: step for step in snapshot.steps(SUBGRAPHS, END)}


def rewrite(
    txn: Transaction,
    source: Snapshot,
    steps: Mapping[bytes, Step],
    kept: Collection[Step],
) -> list[Item]:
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
    items: dict[bytes, Item] = {}
    for key, checkpoint, tasks in chosen.values():
        items.update({key: checkpoint} if checkpoint else {})
        items.update({task_key(key, task.id): task for task in tasks})
    checkpoints = [step.checkpoint for step in chosen.values() if step.checkpoint]
    items.update(transcripts.needed_by(source, checkpoints))
    txn.replaces_all = True
    for key, item in items.items():
        txn.put(key, item)
    _summarize(txn, chosen.values())
    return list(items.values())


def _delta_chains(steps: Mapping[bytes, Step], kept: Iterable[Step]) -> dict[bytes, set[str]]:
    """Map each ancestor to the channels that a kept checkpoint rebuilds through it."""
    # From the whole thread: a channel that is no DeltaChannel any more is still rebuilt so.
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
    stub = Checkpoint(
        old.namespace, old.id, old.parent, None, {}, values, pointers, sorted(channels)
    )
    tasks = [
        Task(task.id, [w for w in task.writes if w.channel in channels]) for task in step.tasks
    ]
    return Step(step.key, stub, [task for task in tasks if task.writes])


def _with_writes(step: Step, needed: Step) -> Step:
    writes: dict[bytes, dict[int, Write]] = {}
    for task in [*step.tasks, *needed.tasks]:
        writes.setdefault(task.id, {}).update((write.index, write) for write in task.writes)
    return step._replace(tasks=[Task(name, list(slots.values())) for name, slots in writes.items()])


def _summarize(txn: Transaction, steps: Collection[Step]) -> None:
    state = txn.state
    roots = {step.live.id: step for step in steps if step.live and not step.live.namespace}
    state.count = sum(step.live is not None for step in steps)
    if state.asked <= state.latest:
        # Otherwise it names a checkpoint that is still to come.
        newest = max(roots, default=b"")
        waits = newest and summary.has_open_interrupt(roots[newest].tasks)
        state.asked = newest if waits else b""
    state.latest = max(roots, default=b"")
    state.run = b""
    summary.flag_waiting(txn)
