"""What the guard was told, what it notes of a run, and what a checkpoint says of its tasks."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec
from langgraph.checkpoint.base import PendingWrite
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME
from langgraph.types import Command

from langgraph_aerospike.compat import CONTROL_CHANNELS
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.runs.interception import StepCall


@dataclass(frozen=True)
class GuardOptions:
    """The arguments of `guard`. A tool that runs a graph with no guard of its own has no name."""

    name: str
    config: Callable[[ThreadInfo], Mapping[str, Any]] | None = None
    context: Callable[[ThreadInfo], Any] | None = None
    repeatable: Collection[str] | bool = False
    wait: float = 30

    def is_repeatable(self, call: StepCall) -> bool:
        """This is about the step's own code. The steps that it calls are judged by themselves."""
        declared = self.repeatable
        return (
            (declared if isinstance(declared, bool) else call.name in declared)
            or call.is_prebuilt
            or call.is_subgraph
            or call.is_tool_node
        )


class RunNote(msgspec.Struct, array_like=True, omit_defaults=True):
    """What recovery has to know of a run. It lies in the thread's header, and holds only names."""

    is_async: bool = False
    has_context: bool = False
    tries: int = 0
    """How often recovery has resumed it since it last got a step further."""
    unstored: list[str] = []
    """The settings that its checkpoints do not hold."""
    untracked: list[str] = []
    """The `UntrackedValue`s that it has set."""
    recursion_limit: int | None = None
    interrupt_before: list[str] | str | None = None
    interrupt_after: list[str] | str | None = None
    passed: list[str] = []
    """The checkpoints at whose breakpoints its caller has told it to go on."""
    pauses_after: list[str] = []
    """The checkpoints whose steps end at a breakpoint."""

    @classmethod
    def of(cls, stored: bytes) -> Self | None:
        return msgspec.msgpack.decode(stored, type=cls) if stored else None

    def encoded(self) -> bytes:
        return msgspec.msgpack.encode(self)


@dataclass
class StoredTask:
    """One task's pending writes, sorted by what they mean."""

    outputs: list[tuple[str, Any]] = field(default_factory=list)
    questions: list[Any] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)
    has_failed: bool = False


def stored_tasks(writes: Iterable[PendingWrite] | None) -> dict[str, StoredTask]:
    tasks: dict[str, StoredTask] = {}
    for task_id, channel, value in writes or ():
        task = tasks.setdefault(task_id, StoredTask())
        if channel == INTERRUPT:
            task.questions = [*value] if isinstance(value, list | tuple) else [value]
        elif channel == RESUME:
            task.answers = [*value] if isinstance(value, list) else [value]
        elif channel == ERROR:
            task.has_failed = True
        elif channel not in CONTROL_CHANNELS:
            task.outputs.append((channel, value))
    return tasks


def open_question_ids(tasks: Mapping[str, StoredTask]) -> list[str]:
    asking = (task for task in tasks.values() if not task.outputs)
    return list(dict.fromkeys(question.id for task in asking for question in task.questions))


def updates_in(result: Any) -> list[tuple[str, Any]]:
    """Return what a node's input or result writes to the state, as far as it names channels."""
    if isinstance(result, list | tuple):
        return [write for one in result if isinstance(one, Command) for write in updates_in(one)]
    update = result.update if isinstance(result, Command) else result
    if isinstance(update, Mapping):
        return [*update.items()]
    if isinstance(update, list | tuple):
        return [pair for pair in update if isinstance(pair, tuple) and len(pair) == 2]
    return [*vars(update).items()] if hasattr(update, "__dict__") else []


def step_names(keyword: str, given: Any) -> frozenset[str]:
    """Take names, tools and functions, or just one."""
    is_many = isinstance(given, Iterable) and not (isinstance(given, str) or hasattr(given, "name"))
    names = set()
    for step in given if is_many else [given]:
        name = getattr(step, "name", getattr(step, "__name__", step))
        if not isinstance(name, str):
            raise UsageError(f"{keyword} takes names of nodes and tools, not {step!r:.60}.")
        names.add(name)
    return frozenset(names)


def named_arguments(given: Any) -> dict[str, Any]:
    """Return a `@task`'s input as one dict, with the positional arguments under `args`."""
    positional, named = given
    return {"args": [*positional], **named} if positional else named
