"""Which of a step's nodes raised. LangGraph stores an error under its task's id alone."""

from typing import Any, NamedTuple

from langgraph.checkpoint.serde.types import ERROR
from langgraph.constants import START

from langgraph_aerospike.compat import field_of
from langgraph_aerospike.timetravel.frames import Frame
from langgraph_aerospike.timetravel.replay.calls import ToolCall, requested_calls
from langgraph_aerospike.timetravel.replay.recording import HANDLER, RecordedStep, name_tasks


class Failure(NamedTuple):
    """What a node raised."""

    node: str
    error: str
    handler: str | None = None
    """The node that dealt with it, so that the run went on."""
    sent: Any = None
    """What a `Send` gave it, which tells it from other runs of that node."""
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
            sent = task.send and task.send.arg
            # An agent sends each call of a tool by itself. A whole state does not say which failed.
            calls = () if field_of(sent, "messages") else requested_calls(sent, step.values)
            found.append(Failure(name, error, handled_by, None if calls else sent, tuple(calls)))
    # The others are those of `@task`s, which their node may have raised again.
    others = {*errors.values()} - {failure.error for failure in found}
    name = frame.next[0] if len(frame.next) == 1 else "a task"
    return (*found, *(Failure(name, error) for error in sorted(others) if not _is_cancelled(error)))


def _is_cancelled(error: str) -> bool:
    return error.startswith("CancelledError")
