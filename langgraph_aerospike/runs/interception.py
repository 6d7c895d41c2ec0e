"""Getting between LangGraph and each *step* of a run: a node, a `@task`, or a call of a tool.

No public hook can hold a step back or give its result, and a subgraph or a tool that a function
calls cannot be found beforehand. But every task passes through `run_with_retry`, and every tool
through `BaseTool.run`. So those are wrapped, once for the process. The wrappers do nothing unless
the run's config names an `Overseer`.

This is the only module that knows LangGraph's loop. `installing.py` runs a sample graph to see that
all it relies on is still there.
"""

import asyncio
import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from hashlib import sha256
from importlib import import_module
from typing import Any, Literal, Protocol

from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.serde.types import RESUME
from langgraph.constants import START
from langgraph.pregel import Pregel
from langgraph.types import Interrupt

from langgraph_aerospike import compat
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.runtime import Job, Plan, Wait, afollow, follow

OVERSEER = "__pregel_aerospike_overseer"
"""The setting that names a run's overseer. Subgraphs inherit it, and nothing stores it."""
_SCRATCHPAD, _SEND = "__pregel_scratchpad", "__pregel_send"

_current: ContextVar["StepCall | None"] = ContextVar("step", default=None)


class Overseer(Protocol):
    """Decides, for one run, whether and how each step runs."""

    def on_task(self, task: "TaskView") -> bool:
        """Return false if the task is not to run, since it has been given its writes."""

    def around(self, call: "StepCall") -> Plan[Any]:
        """Return the step's result: that of `call.run`, or another."""


@dataclass(eq=False)
class TaskView:
    """One of LangGraph's tasks, and the loop of the graph or subgraph that it is in."""

    _task: Any
    _loop: Any
    is_stranger: bool
    """Whether a step has started its graph as a run of its own, on another thread."""

    @property
    def id(self) -> str:
        return str(self._task.id)

    @property
    def name(self) -> str:
        return str(self._task.name)

    @property
    def input(self) -> Any:
        return self._task.input

    @property
    def kind(self) -> Literal["node", "task"]:
        return "task" if self._task.path[-1] is True else "node"

    @property
    def is_sent(self) -> bool:
        return bool(self._task.path[0] == "__pregel_push")

    @property
    def namespace(self) -> str:
        """That of the task's checkpoint."""
        return "|".join(self._loop.checkpoint_ns)

    @property
    def own_namespace(self) -> str:
        return str(self._task.config["configurable"]["checkpoint_ns"])

    @property
    def checkpoint_id(self) -> str:
        return str(self._task.config["configurable"]["checkpoint_map"][self.namespace])

    @property
    def root_checkpoint_id(self) -> str:
        return str(self._task.config["configurable"]["checkpoint_map"][""])

    @property
    def parent_checkpoint_id(self) -> str | None:
        parent = self._loop.prev_checkpoint_config
        return parent and parent["configurable"].get("checkpoint_id")  # type: ignore[no-any-return]

    @property
    def is_stored(self) -> bool:
        """Whether its checkpoint is saved before the next, so that a resumed run has its id too."""
        loop = self._loop
        return bool(loop.checkpointer) and loop.durability != "exit" and not self.is_stranger

    @property
    def is_at_loaded_checkpoint(self) -> bool:
        return bool(self._loop.checkpoint["id"] == self._loop.checkpoint_id_saved)

    @property
    def has_breakpoint_before(self) -> bool:
        """Whether one holds up its step, for its own sake or that of a task beside it."""
        names = self._loop.interrupt_before
        return bool(names) and any(_is_among(names, t.name) for t in [*self._loop.tasks.values()])

    @property
    def has_breakpoint_after(self) -> bool:
        return self.kind == "node" and _is_among(self._loop.interrupt_after, self.name)

    @property
    def has_stopped_at_breakpoint(self) -> bool:
        return self._loop.status in ("interrupt_before", "interrupt_after")

    def untracked(self, channels: list[Any]) -> list[str]:
        specs = self._loop.specs
        return [name for name in channels if isinstance(specs.get(name), UntrackedValue)]

    def give_writes(self, writes: list[tuple[str, Any]]) -> None:
        self._task.writes.extend(writes)

    def require_checkpoint_future(self) -> None:
        """It is absent until the run has saved, so only a new run can tell that it was renamed."""
        self._loop._put_checkpoint_fut.done()  # noqa: SLF001

    def checkpoint_saved(self) -> Wait | None:
        """Return how to wait until LangGraph has saved the task's checkpoint, unless it has."""
        saving = getattr(self._loop, "_put_checkpoint_fut", None)
        if saving is None or (saving.done() and not saving.cancelled() and not saving.exception()):
            return None
        return Wait(partial(_wait_for, saving), lambda: _as_job(saving).awaited())


@dataclass(eq=False)
class StepCall:
    """One attempt at a step."""

    kind: Literal["node", "task", "tool"]
    name: str
    body: Any
    """The runnable of a node or a `@task`, or the tool."""
    arguments: Any
    config: RunnableConfig
    task: TaskView
    overseer: Overseer
    caller: "StepCall | None"
    run: Callable[[RunnableConfig], Wait]
    tool_call_id: str | None = None
    key: str = ""
    """The same at each attempt, also after a crash. The overseer sets it."""
    ended: Job[None] = field(default_factory=Job)
    callees: list["StepCall"] = field(default_factory=list)
    own_answers: list[Any] = field(default_factory=list)
    has_failed: bool = False
    failure: BaseException | None = None
    """The overseer's own error inside this step, which the step may have caught."""

    def chain(self) -> Iterator["StepCall"]:
        """Yield this step and those that it is inside of, the innermost first."""
        call: StepCall | None = self
        while call:
            yield call
            call = call.caller

    @property
    def is_tool_node(self) -> bool:
        """Whether all that it does is to call tools, which are steps of their own."""
        return any(kind.__name__ == "ToolNode" for kind in type(self.body).__mro__) and all(
            type(tool).run is BaseTool.run and type(tool).arun is BaseTool.arun
            for tool in self.body.tools_by_name.values()
        )

    @property
    def is_subgraph(self) -> bool:
        return isinstance(self.body, Pregel) and self.body.checkpointer is not False

    @property
    def is_models_or_langchains(self) -> bool:
        """Whether it is a prebuilt agent's model node, or a hook of LangChain's middleware."""
        function = getattr(self.body, "func", None) or getattr(self.body, "afunc", None)
        module = getattr(function, "__module__", None) or ""
        # The decorators in `types` wrap the application's own functions.
        return (
            self.kind == "node"
            and module.startswith(("langchain.agents.", "deepagents.", "langgraph.prebuilt.chat_"))
            and module != "langchain.agents.middleware.types"
        )

    @property
    def is_only_call(self) -> bool:
        """Whether it is a tool that has a task to itself, as in `create_agent`."""
        given = self.caller.arguments if self.caller and self.caller.is_tool_node else None
        return self.task.is_sent and (
            (isinstance(given, dict) and "tool_call" in given)
            or (isinstance(given, list) and len(given) == 1 and isinstance(given[0], dict))
        )

    @property
    def answers(self) -> list[Any]:
        """What the task's calls of `interrupt()` will return, in order. It may be changed."""
        answers: list[Any] = self.config["configurable"][_SCRATCHPAD].resume
        return answers

    def with_own_answers(self, answers: list[Any]) -> RunnableConfig:
        """Return a tool's config in which it shares no question with the others of its task."""
        settings = self.config["configurable"]
        shared, send = settings[_SCRATCHPAD], settings[_SEND]
        own = dataclasses.replace(
            shared, resume=answers, interrupt_counter=type(shared.interrupt_counter)()
        )
        if not (self.caller and self.caller.is_tool_node):
            # They would take the place of the answers to its node's own questions.
            settings = {**settings, _SEND: lambda ws: send([w for w in ws if w[0] != RESUME])}
        return {**self.config, "configurable": {**settings, _SCRATCHPAD: own}}


def question_id(scope: str, answered: int) -> str:
    """Return the id of the question that follows that many answers, as LangGraph 1.3 makes it."""
    return str(Interrupt.from_ns(None, f"{scope}|{answered}" if answered else scope).id)


def step_key(*names: object) -> str:
    return sha256(ascii(names).encode()).hexdigest()[:32]


def idempotency_key() -> str:
    """Return a key for the node, `@task` or tool that calls this. A resumed run gets the same one.

    Pass it to a provider that takes one, and the step can be declared `repeatable`.
    """
    if (call := _current.get()) and call.key:
        return call.key
    raise UsageError(
        "idempotency_key() works only inside a node, a @task or a tool of a guarded graph, and "
        "there neither in the model's node nor in a subgraph that saves no checkpoints."
    )


def merged_config(graph: Any, config: RunnableConfig | None) -> RunnableConfig:
    """Return the config that the graph would run with, which includes that of a calling step."""
    merged: RunnableConfig = import_module("langgraph._internal._config").ensure_config(
        graph.config, config
    )
    return merged


class _Overseen(Runnable[Any, Any]):
    """Stands in for the body of a task. Its edges and routers follow it as before."""

    def __init__(
        self, body: Any, task: TaskView, overseer: Overseer, caller: StepCall | None
    ) -> None:
        self._body, self._task, self._overseer, self._caller = body, task, overseer, caller

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return follow(self._plan(input, config or {}, options))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        return await afollow(self._plan(input, config or {}, options))

    def _plan(self, given: Any, config: RunnableConfig, options: dict[str, Any]) -> Plan[Any]:
        body, task = self._body, self._task

        def run(config: RunnableConfig) -> Wait:
            return Wait.either(body.invoke, body.ainvoke, given, config, **options)

        return _overseen(
            StepCall(
                task.kind, task.name, body, given, config, task, self._overseer, self._caller, run
            )
        )


def _overseen(call: StepCall) -> Plan[Any]:
    token = _current.set(call)
    if call.caller:
        call.caller.callees.append(call)
    try:
        return (yield from call.overseer.around(call))
    finally:
        _current.reset(token)
        call.ended.end(None)


def _as_overseen(task: Any, options: Mapping[str, Any]) -> Any:
    """Return the task as it is to run, or `None` if it is not to."""
    caller, overseer = _current.get(), task.config["configurable"].get(OVERSEER)
    if not (overseer or caller):
        return task
    loop = options["configurable"][compat.CALL].keywords["schedule_task"].__self__
    view = TaskView(task, loop, is_stranger=overseer is None)
    if overseer is None and caller:
        overseer = caller.overseer
    if not overseer.on_task(view):
        return None
    if task.name == START:
        return task
    caller = caller if caller and caller.overseer is overseer else None
    if not (task.writers or view.kind == "task"):
        return dataclasses.replace(task, proc=_Overseen(task.proc, view, overseer, caller))
    # A node that is a chain of runnables is spread out before its writers.
    proc, count = copy.copy(task.proc), len(task.proc.steps) - (len(task.writers) or 1)
    if not count:
        return task
    body = proc.steps[0] if count == 1 else type(proc)(*proc.steps[:count])
    proc.steps = [_Overseen(body, view, overseer, caller), *proc.steps[count:]]
    return dataclasses.replace(task, proc=proc)


def _tool_call(
    caller: StepCall, tool: BaseTool, run: Any, given: Any, more: Any, options: dict[str, Any]
) -> StepCall:
    def run_with(config: RunnableConfig) -> Wait:
        call = partial(run, tool, given, *more, **{**options, "config": config})
        return Wait(call, call)

    arguments = tool._filter_injected_args(given) if isinstance(given, dict) else given  # noqa: SLF001
    config = options.get("config") or ensure_config()
    if _SCRATCHPAD not in config.get("configurable", {}):
        config = {**config, "configurable": caller.config["configurable"]}
    overseer, call_id = caller.overseer, options.get("tool_call_id")
    return StepCall(
        "tool", tool.name, tool, arguments, config, caller.task, overseer, caller, run_with, call_id
    )


@cache
def wrap_langgraph() -> None:
    runner: Any = import_module("langgraph.pregel._runner")
    run_task, arun_task = runner.run_with_retry, runner.arun_with_retry
    run_tool, arun_tool = BaseTool.run, BaseTool.arun

    @wraps(run_task)
    def task(given: Any, *more: Any, **options: Any) -> Any:
        own = _as_overseen(given, options)
        return None if own is None else run_task(own, *more, **options)

    @wraps(arun_task)
    async def atask(given: Any, *more: Any, **options: Any) -> Any:
        own = _as_overseen(given, options)
        return None if own is None else await arun_task(own, *more, **options)

    @wraps(run_tool)
    def tool(self: BaseTool, tool_input: Any, *more: Any, **options: Any) -> Any:
        if caller := _current.get():
            return follow(_overseen(_tool_call(caller, self, run_tool, tool_input, more, options)))
        return run_tool(self, tool_input, *more, **options)

    @wraps(arun_tool)
    async def atool(self: BaseTool, tool_input: Any, *more: Any, **options: Any) -> Any:
        if caller := _current.get():
            call = _tool_call(caller, self, arun_tool, tool_input, more, options)
            return await afollow(_overseen(call))
        return await arun_tool(self, tool_input, *more, **options)

    runner.run_with_retry, runner.arun_with_retry = task, atask
    BaseTool.run, BaseTool.arun = tool, atool  # type: ignore[method-assign]


def _is_among(names: Any, name: str) -> bool:
    return name != START and (names == "*" or name in names)


def _as_job(saving: Future[Any] | asyncio.Future[Any]) -> Job[None]:
    job: Job[None] = Job()
    job.begin()

    def tell(_: object) -> None:
        job.end(None, asyncio.CancelledError() if saving.cancelled() else saving.exception())

    if isinstance(saving, Future):
        saving.add_done_callback(tell)
    else:
        saving.get_loop().call_soon_threadsafe(saving.add_done_callback, tell)
    return job


def _wait_for(saving: Future[Any] | asyncio.Future[Any]) -> None:
    if not isinstance(saving, Future) and asyncio._get_running_loop() is saving.get_loop():  # noqa: SLF001
        raise UsageError(
            "A tool was called with invoke() on the event loop, where the guard cannot wait for "
            "its checkpoint to be saved. Call it with `await tool.ainvoke(...)`."
        )
    _as_job(saving).wait()
