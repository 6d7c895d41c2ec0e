"""Getting between LangGraph and each *step* of a run: a node, a `@task`, or a call of a tool.

No public hook can hold a step back or give its result, and a subgraph or a tool that a function
calls cannot be found beforehand. But every task passes through `run_with_retry`, and every tool
through `BaseTool.run`. So those are wrapped, once for the process, and so is a thread pool's
`submit`. The wrappers do nothing unless the run's config names an `Overseer`.

Only this module and `task_view.py` know LangGraph's loop. `installing.py` runs a sample graph to
see that all they rely on is still there.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from hashlib import sha256
from importlib import import_module
from typing import Any, Literal, Protocol

from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME
from langgraph.constants import START
from langgraph.types import Interrupt

from langgraph_aerospike import compat
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.overlay import diverted
from langgraph_aerospike.runs import bodies
from langgraph_aerospike.runs.task_view import TaskView
from langgraph_aerospike.runtime import Job, Plan, Wait, afollow, follow

OVERSEER = "__pregel_aerospike_overseer"
"""The setting that names a run's overseer. Subgraphs inherit it, and nothing stores it."""
OVERLAY = "__pregel_aerospike_overlay"
"""The setting that names an `Overlay`, which is to take the run's writes to stores."""

_SCRATCHPAD, _SEND = "__pregel_scratchpad", "__pregel_send"

_current: ContextVar["StepCall | None"] = ContextVar("step", default=None)


class Overseer(Protocol):
    """Decides, for one run, whether and how each step runs."""

    def on_task(self, task: TaskView) -> bool:
        """Return false if the task is not to run, since it has been given its writes."""

    def around(self, call: "StepCall") -> Plan[Any]:
        """Return the step's result: that of `call.run`, or another."""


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
        return bodies.is_tool_node(self.body)

    @property
    def is_subgraph(self) -> bool:
        return bodies.is_subgraph(self.body)

    @property
    def is_prebuilt(self) -> bool:
        return self.kind == "node" and bodies.is_prebuilt(self.body)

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
        return answers_in(self.config)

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

    def note_question(self, question: Any, answers: list[Any]) -> None:
        """Have the task store a question that was answered without stopping the run."""
        # LangGraph takes writes that begin with a question for those of a task that waits.
        self.config["configurable"][_SEND]([(RESUME, answers), (INTERRUPT, [question])])


def current_call() -> StepCall | None:
    return _current.get()


def answers_in(config: RunnableConfig) -> list[Any]:
    answers: list[Any] = config["configurable"][_SCRATCHPAD].resume
    return answers


def rewind(config: RunnableConfig) -> None:
    """Let a step run once more from its top, with the answers that it has by now."""
    used = config["configurable"][_SCRATCHPAD]
    for name in ("interrupt_counter", "call_counter", "subgraph_counter"):
        object.__setattr__(used, name, type(getattr(used, name))())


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


def _task_run(run: Any, task: Any, more: Any, options: dict[str, Any]) -> Plan[Any]:
    settings, caller = task.config["configurable"], _current.get()
    loop = options["configurable"][compat.CALL].keywords["schedule_task"].__self__
    view = TaskView(task, loop, is_stranger=OVERSEER not in settings)
    overseer: Any = settings.get(OVERSEER) or (caller and caller.overseer)
    if not overseer.on_task(view):
        return None
    own, overlay = _as_overseen(task, view, overseer, caller), settings.get(OVERLAY)
    if overlay:
        own = dataclasses.replace(own, config=compat.with_store(own.config, overlay.over))
    with overlay.diverting() if overlay else nullcontext():
        result = yield Wait.either(run, run, own, *more, **options)
    view.finish()
    return result


def _as_overseen(task: Any, view: TaskView, overseer: Overseer, caller: StepCall | None) -> Any:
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


def _within(call: StepCall, overlay: Any, function: Any, /, *more: Any, **options: Any) -> Any:
    step, stores = _current.set(call), diverted.set(overlay)
    try:
        return function(*more, **options)
    finally:
        _current.reset(step)
        diverted.reset(stores)


@cache
def wrap_langgraph() -> None:
    runner: Any = import_module("langgraph.pregel._runner")
    run_task, arun_task = runner.run_with_retry, runner.arun_with_retry
    run_tool, arun_tool = BaseTool.run, BaseTool.arun
    submit: Any = ThreadPoolExecutor.submit

    @wraps(run_task)
    def task(given: Any, *more: Any, **options: Any) -> Any:
        if OVERSEER in given.config["configurable"] or _current.get():
            return follow(_task_run(run_task, given, more, options))
        return run_task(given, *more, **options)

    @wraps(arun_task)
    async def atask(given: Any, *more: Any, **options: Any) -> Any:
        if OVERSEER in given.config["configurable"] or _current.get():
            return await afollow(_task_run(arun_task, given, more, options))
        return await arun_task(given, *more, **options)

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

    @wraps(submit)
    def submit_within_step(self: Any, function: Any, /, *more: Any, **options: Any) -> Any:
        # A pool's threads do not inherit the context, and a tool there would pass for no step's.
        if caller := _current.get():
            function = partial(_within, caller, diverted.get(), function)
        return submit(self, function, *more, **options)

    runner.run_with_retry, runner.arun_with_retry = task, atask
    ThreadPoolExecutor.submit = submit_within_step  # type: ignore[method-assign]
    BaseTool.run, BaseTool.arun = tool, atool  # type: ignore[method-assign]
