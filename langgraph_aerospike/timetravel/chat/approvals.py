"""The questions that a step asked with `interrupt()`, and their answers, in order.

The step's own checkpoint has only the last question of a subgraph that it called, and has the
answer only if that was given without an id. So those are read from the subgraph's checkpoints.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from langgraph_aerospike.checkpoints import Outline
from langgraph_aerospike.compat import field_of
from langgraph_aerospike.timetravel.chat.messages import MAIN_CHANNEL, as_message, written_items
from langgraph_aerospike.timetravel.frames import Frame, Frames


class Remark(NamedTuple):
    """A question, an answer, or what a subgraph said in its caller's conversation meanwhile."""

    role: Literal["question", "answer", "message"]
    value: Any
    time: str
    question_id: object = None


def remarks(frames: Frames, frame: Frame, ended: str) -> list[Remark]:
    """An answer's own time is not stored. It gets `ended`, the time at which its step did."""
    asked = frame.questions_by_id(only_open=False)
    inner = [*_in_subgraphs(frames, frame, ended)] if asked else []
    for remark in inner:
        asked.pop(remark.question_id, None)
    questions = [Remark("question", value, frame.outline.time, key) for key, value in asked.items()]
    given = frame.taken_answers() if inner else frame.answers()
    answers = [Remark("answer", answer, ended) for answer in given]
    # Of a node that asks twice, both answers are stored, but only the last question.
    closed = asked.keys() - frame.questions_by_id(only_open=True).keys()
    earlier = max(0, len(answers) - len(closed))
    return [*answers[:earlier], *inner, *questions, *answers[earlier:]]


def _in_subgraphs(frames: Frames, outer: Frame, ended: str) -> Iterator[Remark]:
    caller = outer.outline

    def is_of_this_step(checkpoint: Outline) -> bool:
        return bool(checkpoint.metadata.get("parents", {}).get(caller.namespace) == caller.id)

    for last in sorted(frames.tree.calls_at(caller), key=lambda call: call.id):
        call = [*takewhile(is_of_this_step, frames.tree.lineage(last))][::-1]
        ends = [*(later.time for later in call[1:]), ended]
        for (old, frame), end in zip(frames.steps(call), ends, strict=True):
            for message in _added_to(frames, outer, old, frame):
                yield Remark("message", message, frame.outline.time)
            yield from remarks(frames, frame, end)


def _added_to(frames: Frames, outer: Frame, old: Frame | None, new: Frame) -> list[Any]:
    """Return a step's new messages, if its subgraph goes on with its caller's, and not its own."""
    theirs, before, after = (f and _conversation_at(frames, f) for f in (outer, old, new))
    if not (theirs and before and isinstance(after, list) and len(before) >= len(theirs)):
        return []
    last, copy = (as_message(some[len(theirs) - 1]) for some in (theirs, before))
    return after[len(before) :] if last and copy and last.content == copy.content else []


def _conversation_at(frames: Frames, frame: Frame) -> Any:
    """Without its graph, a DeltaChannel is taken to merge its writes by id, as most do."""
    if MAIN_CHANNEL not in frame.unknown:
        return frame.channels.get(MAIN_CHANNEL)
    merged: dict[object, Any] = {}
    for write in frames.past_writes(frame.outline, MAIN_CHANNEL):
        for item in written_items(write, is_chat=True):
            name = field_of(item, "id") or object()
            if as_message(item):
                merged[name] = item
            else:
                # Such as a `RemoveMessage`.
                merged.pop(name, None)
    return [*merged.values()]
