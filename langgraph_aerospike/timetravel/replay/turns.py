"""What came from outside the graph after a checkpoint: the inputs and updates to carry over."""

from dataclasses import dataclass
from typing import Any, NoReturn

from langgraph.channels import AnyValue, EphemeralValue, LastValue
from langgraph.constants import START

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.timetravel.replay.likeness import Likeness
from langgraph_aerospike.timetravel.replay.recording import RecordedStep, Recording, recorded_in


@dataclass
class Turn:
    """An input and the run that followed it, or an update between two runs.

    The first of a rebase has neither. It is what was left of the run that is corrected.
    """

    first: RecordedStep
    input: Any = None
    update: dict[str, Any] | None = None
    updated_node: str | None = None

    @property
    def id(self) -> str:
        return self.first.frame.outline.id


def turns_in(recording: Recording) -> list[Turn]:
    """Also tell each step its turn. Raise for what cannot be carried over."""
    if recording.problem:
        raise UsageError(f"{recording.problem} Nothing was changed. Rebase at a later step.")
    turns, ran = [Turn(recording.steps[0])], list[str]()
    for step in recording.steps:
        frame, source = step.frame, step.frame.outline.metadata.get("source")
        is_later = step is not turns[0].first
        if is_later and source == "input":
            if (
                step.before is turns[-1].first.frame
                and turns[-1].input is not None
                and not turns[-1].first.tasks
            ):
                # This input has taken the place of the one before it.
                turns.pop()
            turns.append(Turn(step, frame.stored.get(START)))
            ran = []
        elif is_later and source == "update":
            _add_update(recording, turns, step, ran)
        if step.given and step.after:
            _refuse(recording, step, "a Command that updated the state or chose a node")
        ran += [task.name for task in step.tasks if task.is_finished and task.kind == "node"]
        mark_turn(step, turns[-1].id)
    return turns


def mark_turn(step: RecordedStep, turn: str) -> None:
    for one in (step, *(inner.task.step for inner in recorded_in([step]))):
        one.turn = turn


def _add_update(
    recording: Recording, turns: list[Turn], step: RecordedStep, ran: list[str]
) -> None:
    before, frame, turn = step.before, step.frame, turns[-1]
    if before is None or Likeness().holds(before.channels, frame.channels):
        return
    if turn.input is not None and {*ran} <= {START}:
        # An earlier correction of this turn's input.
        turn.input = _written(recording, step, turn.first.frame.channels)
        if turn.input.keys() - step.graph.builder.schemas[step.graph.builder.input_schema].keys():
            _refuse(recording, step, "an update of more than the graph's input")
    elif frame.next:
        _refuse(recording, step, "an earlier correction, or an update in the middle of a run")
    elif not before.next:
        nodes = (name for name in (*reversed(ran), *step.graph.nodes) if name in step.graph.nodes)
        node = next(name for name in nodes if name != START)
        turns.append(Turn(step, None, _written(recording, step, before.channels), node))
    elif not any(task.is_finished for task in _step_of(recording, before).tasks):
        # If tasks had finished, this is the guard, which has kept their results and dropped the
        # rest.
        _refuse(recording, step, "an update that ended a run")


def _step_of(recording: Recording, frame: Any) -> RecordedStep:
    return next(step for step in recording.steps if step.frame is frame)


def _written(recording: Recording, step: RecordedStep, before: dict[str, Any]) -> dict[str, Any]:
    """Return an update that does to any state what this one did to its own."""
    update = {}
    for channel, value in step.frame.channels.items():
        old = before.get(channel)
        if Likeness().holds(old, value):
            continue
        is_replaced = isinstance(
            step.graph.channels[channel], LastValue | AnyValue | EphemeralValue
        )
        if is_replaced or not old:
            update[channel] = value
        elif isinstance(value, list) and Likeness().holds(old, value[: len(old)]):
            update[channel] = value[len(old) :]
        else:
            _refuse(recording, step, f"an update that rewrote {channel!r}")
    return update


def _refuse(recording: Recording, step: RecordedStep, what: str) -> NoReturn:
    raise UsageError(
        f"{recording.tree.ref(step.frame.outline)} has {what}, which cannot be carried over to "
        "another path. Nothing was changed. Rebase at that step or a later one."
    )
