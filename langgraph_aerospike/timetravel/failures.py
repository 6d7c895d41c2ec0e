"""Which of a step's nodes raised. LangGraph stores an error under its task's id alone."""

from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.serde.types import ERROR
from langgraph.constants import START

from langgraph_aerospike.timetravel.differences import fields_of, is_equal
from langgraph_aerospike.timetravel.frames import Frame
from langgraph_aerospike.timetravel.replay.calls import ToolCall, calls_sent, requested_calls
from langgraph_aerospike.timetravel.replay.recording import (
    HANDLER,
    RecordedStep,
    RecordedTask,
    name_tasks,
)


@dataclass(frozen=True)
class Failure:
    """What a node raised."""

    node: str
    error: str
    handler: str | None = None
    """The node that dealt with it, so that the run went on."""
    sent: Any = None
    """What a `Send` gave it, without the fields that the node's other `Send`s had too."""
    calls: tuple[ToolCall, ...] = ()
    """In place of `sent`, if that was calls of tools."""


def failures_at(frame: Frame) -> tuple[Failure, ...]:
    errors = {task: str(value) for task, channel, value in frame.writes if channel == ERROR}
    if not errors:
        return ()
    step, found = RecordedStep(frame, None, None), []
    for task in name_tasks(step):
        # A task that was cancelled because another failed has done no wrong.
        if (
            task.kind == "node"
            and (error := errors.pop(task.id, None))
            and not _is_cancelled(error)
        ):
            handler = step.at((*task.path, HANDLER))
            name = frame.next[0] if task.name == START and frame.next else task.name
            handled_by = handler.name if handler and handler.is_finished else None
            calls = requested_calls(calls_sent(task.send and task.send.arg), step.values)
            sent = None if calls else _own_part_of_send(task)
            found.append(Failure(name, error, handled_by, sent, tuple(calls)))
    # The others are those of `@task`s, which their node may have raised again.
    others = {*errors.values()} - {failure.error for failure in found}
    name = frame.next[0] if len(frame.next) == 1 else "a task"
    return (*found, *(Failure(name, error) for error in sorted(others) if not _is_cancelled(error)))


def _own_part_of_send(task: RecordedTask) -> Any:
    """A router often sends the whole state, with one field that differs."""
    sent = task.send and task.send.arg
    others = [t.send.arg for t in task.step.tasks if t.send and t.name == task.name]
    own = {
        key: value
        for key, value in (fields_of(sent) or {}).items()
        if not all(is_equal(value, (fields_of(other) or {}).get(key)) for other in others)
    }
    return own or sent


def _is_cancelled(error: str) -> bool:
    return error.startswith("CancelledError")
