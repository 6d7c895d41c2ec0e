"""What a fork must not lose or misplace of the work that was done before it."""

from collections.abc import Mapping
from typing import Any

from langgraph.types import Command, Overwrite

from langgraph_aerospike import compat
from langgraph_aerospike.checkpoints import Address, NewWrites, Outline, Thread
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.timetravel.chat.messages import as_message
from langgraph_aerospike.timetravel.differences import is_equal
from langgraph_aerospike.timetravel.frames import Frames
from langgraph_aerospike.timetravel.replay.likeness import Likeness
from langgraph_aerospike.timetravel.replay.recording import RecordedStep, Recording, tasks_due_at
from langgraph_aerospike.timetravel.tree import ThreadTree


def finished_work(
    frames: Frames, source: Outline, fork: Thread, replaced: str | None
) -> list[NewWrites]:
    """Return the results of a step that has not ended, for the same tasks at the fork's head."""
    if frames.tree.is_continued(source) or not frames.at(source).finished_tasks():
        return []
    old = Recording(frames, source, source.id).steps[0]
    tree = ThreadTree(fork)
    head = tree.head()
    assert head is not None
    new = RecordedStep(Frames(tree, frames.graph).at(head), old.graph, None)
    finished = [task for task in old.tasks if task.is_finished and task.name != replaced]
    at, kept = Address(fork.id, "", head.id), []
    for name, path, send, ids in tasks_due_at(new):
        for task in finished:
            if task.name == name and Likeness().holds(task.send, send):
                place = compat.task_path((*path, False) if send else (path[0], name))
                kept.append(NewWrites(at, task.stored.outputs, ids[0], place))
                finished.remove(task)
                break
    if head.id == source.id:
        # A `@task`'s id cannot be made anew, so only a plain copy keeps its result.
        kept += [NewWrites(at, t.stored.outputs, t.id, "") for t in finished if t.kind == "task"]
    return kept


def require_stored_steps(frames: Frames, checkpoint: Outline, values: Any) -> None:
    """Refuse to edit a message whose consequences are in the same checkpoint, and would stay."""
    old, new = next(frames.steps([checkpoint]))
    update = values.update if isinstance(values, Command) else values
    is_one_step = checkpoint.metadata.get("source") != "loop" or (old and new.follows(old))
    for channel, written in update.items() if isinstance(update, Mapping) else ():
        stored = new.channels.get(channel)
        if not is_one_step and isinstance(stored, list) and _edits(stored[:-1], written):
            raise UsageError(
                "The steps that followed that message are not stored: the thread was pruned, or "
                'saved with durability="exit". Its old outcome would pass for the new one, so '
                "nothing was changed. Fork at an earlier step, and send the message again."
            )


def _edits(stored: list[Any], written: Any) -> bool:
    if isinstance(written, Overwrite):
        pairs = zip(stored, written.value if type(written.value) is list else (), strict=False)
        return any(as_message(old) and not is_equal(old, new) for old, new in pairs)
    ids = {message.id for message in map(as_message, stored) if message and message.id}
    given = map(as_message, written if isinstance(written, list) else [written])
    return any(message.id in ids for message in given if message)
