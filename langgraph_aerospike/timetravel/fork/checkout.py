"""Making a branch the head of its thread, without adding a branch.

To LangGraph, and to every other saver, the head is the checkpoint with the greatest id. So the
branch's tip gets a child that repeats it. Task ids are made from their checkpoint's id, so the
tip's open questions and finished work are stored again under the child's tasks.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    copy_checkpoint,
    empty_checkpoint,
)
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME

from langgraph_aerospike import compat
from langgraph_aerospike.checkpoints import Address, NewCheckpoint, NewWrites, Outline
from langgraph_aerospike.compat import DELTA_COUNTERS, NO_TASK, DeltaSnapshot
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.saver import AerospikeSaver, threads_of
from langgraph_aerospike.timetravel.fork.relays import tasks_of
from langgraph_aerospike.timetravel.fork.routes import require_known_nodes
from langgraph_aerospike.timetravel.frames import Frame, Frames, is_rebuilt
from langgraph_aerospike.timetravel.settings import settings_to_hand_on
from langgraph_aerospike.timetravel.steps import compare
from langgraph_aerospike.timetravel.tree import ThreadTree


def checkout(
    saver: AerospikeSaver, frames: Frames, checkpoint: Outline, *, always: bool = False
) -> RunnableConfig:
    """With `always`, even the head gets a child that repeats it."""
    tree, graph = frames.tree, frames.graph
    tip = _tip_named(frames, checkpoint)
    if always or tip != tree.head():
        # These come first, so that their ids are those of the new head's past.
        inner = {call.namespace for call in tree.in_subgraphs if tip != tree.head()}
        subgraphs = rewound_subgraphs(saver, frames, tip, inner)
        frame = frames.to_run_from(tip)
        require_known_nodes(graph, frame)
        head = repeated(saver, frames, frame)
        writes = _unfinished_step(saver, graph, tree, frame, head) if frame.next else ()
        threads_of(saver)[head.at.thread_id].save_together([*subgraphs, head, *writes])
    return {"configurable": {**settings_to_hand_on(tree, tip), "thread_id": tree.id}}


def rewound_subgraphs(
    saver: AerospikeSaver, frames: Frames, tip: Outline, among: Iterable[str]
) -> list[NewCheckpoint]:
    """Return what takes the subgraphs with `checkpointer=True` back to a branch's past.

    Each has one namespace for the whole thread, and goes on from its newest checkpoint there.
    """
    tree = frames.tree
    namespaces = {namespace for namespace in among if ":" not in namespace}
    newest = {c.namespace: c for c in reversed(tree.calls_before(tip))} if namespaces else {}
    heads = []
    for namespace in sorted(namespaces):
        if namespace in newest:
            heads.append(repeated(saver, frames, frames.at(newest[namespace])))
        else:
            empty = empty_checkpoint()
            empty["v"] = frames.at(tip).saved.checkpoint["v"]
            at = Address(tree.id, namespace, "")
            heads.append(NewCheckpoint(at, empty["id"], empty, _metadata({}), {}))
    return heads


def _tip_named(frames: Frames, checkpoint: Outline) -> Outline:
    """A tip still names its branch after earlier checkouts have repeated it."""
    tree, tip = frames.tree, checkpoint
    if not checkpoint.namespace:
        later = tree.reader.newer(checkpoint, 0)
        while children := [c for c in later if c.parent == tip.id]:
            if len(children) > 1 or not _repeats(*next(frames.steps(children))):
                break
            (tip,) = children
        if not children or tip == tree.head():
            return tip
    raise UsageError(
        f"{tree.ref(checkpoint)} is not the tip of a branch. Pass one of branches(), or go "
        "back to this checkpoint with fork(), which adds a branch."
    )


def _repeats(old: Frame | None, new: Frame) -> bool:
    is_update = new.outline.metadata.get("source") == "update"
    return bool(old and is_update and old.next == new.next and not compare(old, new)[0])


def repeated(saver: AerospikeSaver, frames: Frames, frame: Frame) -> NewCheckpoint:
    """Return a child of the frame's checkpoint, with the same state and the same nodes due."""
    old, fresh = frame.outline, empty_checkpoint()
    new = copy_checkpoint(frame.saved.checkpoint)
    new["id"], new["ts"], new["updated_channels"] = fresh["id"], fresh["ts"], None
    values, versions = new["channel_values"], new["channel_versions"]
    changed = [name for name in values if frame.is_mended and name.startswith(compat.JOIN)]
    # A child would rebuild a DeltaChannel with the writes of a step that is not over.
    for name in {name for name, _ in frame.outputs()} & frame.channels.keys() - values.keys():
        spec = frames.graph_of(old).channels[name]
        if compat.is_delta_channel(spec) or is_rebuilt(spec, name, new):
            values[name] = DeltaSnapshot(frame.channels[name])
            changed.append(name)
    version = saver.get_next_version(max(versions.values(), default=None), None)
    versions.update(new_versions := dict.fromkeys(changed, version))
    at = Address(frames.tree.id, old.namespace, old.id)
    return NewCheckpoint(at, new["id"], new, _metadata(old.metadata), new_versions)


def _metadata(earlier: dict[str, Any]) -> dict[str, Any]:
    counters = {DELTA_COUNTERS: earlier[DELTA_COUNTERS]} if DELTA_COUNTERS in earlier else {}
    return {"source": "update", "step": earlier.get("step", -2) + 1, "parents": {}, **counters}


def _unfinished_step(
    saver: AerospikeSaver, graph: Any, tree: ThreadTree, tip: Frame, head: NewCheckpoint
) -> Iterator[NewWrites]:
    """Yield the tip's pending writes, for the tasks that the new head has in their place."""
    by_task: dict[str, list[tuple[str, Any]]] = {}
    for task_id, channel, value in tip.writes:
        by_task.setdefault(task_id, []).append((channel, value))
    old, new = copy_checkpoint(tip.saved.checkpoint), copy_checkpoint(tip.saved.checkpoint)
    new["id"] = head.id
    child = tip.saved._replace(checkpoint=new, metadata=head.metadata)  # type: ignore[arg-type]
    old_tasks = tasks_of(graph, saver, tip.saved._replace(checkpoint=old))
    new_tasks = tasks_of(graph, saver, child)
    successors = {task.id: successor for task, successor in zip(old_tasks, new_tasks, strict=True)}
    callers = {_calling_task(call) for call in tree.calls_at(tip.outline)}
    if callers - tip.finished_tasks() or by_task.keys() - successors.keys() - {NO_TASK}:
        raise UsageError(
            f"{tree.ref(tip.outline)} stopped inside a subgraph or a @task, whose progress "
            "cannot move to a new head. Resume it with the branch's own config, as in "
            "graph.invoke(Command(resume=...), branch.config): that makes it the head too."
        )
    at = Address(tree.id, "", head.id)
    # An answer that a task has taken must not also answer its next question.
    if given := [write for write in by_task.pop(NO_TASK, ()) if write[0] != RESUME]:
        yield NewWrites(at, given, NO_TASK, "")
    for task_id, writes in by_task.items():
        task = successors[task_id]
        answered = len(dict(writes).get(RESUME, ()))
        question_id = compat.interrupt_id(task.name, task.id, answered)
        for position, (channel, value) in enumerate(writes):
            if channel == INTERRUPT:
                writes[position] = channel, [replace(asked, id=question_id) for asked in value]
        yield NewWrites(at, writes, task.id, compat.task_path(task.path))


def _calling_task(call: Outline) -> str:
    """A namespace starts with `node:task-id`, unless its subgraph has a memory of its own."""
    return call.namespace.partition("|")[0].partition(":")[2]
