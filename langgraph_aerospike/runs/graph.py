"""`guard`, and the graph that it returns."""

import asyncio
import dataclasses
import inspect
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, ClassVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel

from langgraph_aerospike import arguments, compat
from langgraph_aerospike.arguments import Id
from langgraph_aerospike.checkpoints import Contents, Standing
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.lock import ThreadLock
from langgraph_aerospike.reports import Doubt, Misfit, Progress, RecoveryReport, ThreadInfo
from langgraph_aerospike.runs import fitness
from langgraph_aerospike.runs.admission import require_own_and_certain
from langgraph_aerospike.runs.attempt import Attempt
from langgraph_aerospike.runs.installing import install
from langgraph_aerospike.runs.interception import OVERSEER, merged_config
from langgraph_aerospike.runs.model import GuardOptions, step_names
from langgraph_aerospike.runs.recovery import Recovery, Restart
from langgraph_aerospike.runtime import Plan, Wait, afollow, afollow_to_the_end, follow
from langgraph_aerospike.saver import AerospikeSaver, threads_of, without_refreshing

_UNNAMED = "LangGraph"
_LONGEST_NAME = 200


def guard(
    graph: Pregel[Any, Any, Any, Any],
    *,
    name: str | None = None,
    config: Callable[[ThreadInfo], Mapping[str, Any]] | None = None,
    context: Callable[[ThreadInfo], Any] | None = None,
    repeatable: Collection[str] | bool = (),
    wait: float = 30,
) -> "GuardedGraph":
    """Return the graph with guarded runs: one at a time on a thread, and no effect repeated.

    Args:
        name: Whose threads these are. By default, the graph's own name.
        config: Gives a run that we start the settings that could not be stored, such as API keys.
        context: Gives such a run its context.
        repeatable: The nodes, `@task`s and tools that have no effect outside. `True` means all.
        wait: Seconds after which a run that waits for another on its thread raises.
    """
    if not isinstance(graph, Pregel) or isinstance(graph, GuardedGraph):
        raise UsageError("guard() takes a graph from compile() or @entrypoint, and only once.")
    name = graph.name if name is None and graph.name != _UNNAMED else name
    if not (isinstance(name, str) and 0 < len(name.strip()) <= len(name) <= _LONGEST_NAME):
        raise UsageError(
            "A guarded graph needs a name, which marks its threads as its own. Pass one of up to "
            f'{_LONGEST_NAME} characters, as in guard(graph, name="support").'
        )
    for keyword, given in (("config", config), ("context", context)):
        if given is not None and (not callable(given) or inspect.iscoroutinefunction(given)):
            raise UsageError(
                f"{keyword} takes a plain function of a ThreadInfo, not {given!r:.60}."
            )
    if not isinstance(repeatable, bool):
        repeatable = step_names("repeatable", repeatable)
    if isinstance(graph.checkpointer, BaseCheckpointSaver):
        _saver_in(graph.checkpointer)
    wait = arguments.seconds("wait", wait)
    return _guarded(graph, GuardOptions(name, config, context, repeatable, wait))


def for_tools(
    graph: Any, config: Mapping[str, Any] | None = None, context: Any = None
) -> "GuardedGraph":
    """Return the graph as a tool runs it: guarded, and never waiting.

    `config` and `context` take the place of the guard's own.
    """
    options = graph.guard_options if isinstance(graph, GuardedGraph) else GuardOptions("")
    options = dataclasses.replace(
        options,
        wait=0,
        config=options.config if config is None else lambda _: config,
        context=options.context if context is None else lambda _: context,
    )
    return _guarded(unguarded(graph), options)


def while_changing(graph: Any, thread_id: str) -> ThreadLock | nullcontext[None]:
    """Keep a guarded graph's runs off a thread, which must be its own and have no step in doubt."""
    if not isinstance(graph, GuardedGraph):
        return nullcontext()
    return graph._lock_for({"configurable": {"thread_id": thread_id}})  # noqa: SLF001


def unguarded(graph: Any) -> Any:
    return _as(type(graph).__bases__[1], graph) if isinstance(graph, GuardedGraph) else graph


class GuardedGraph(Pregel[Any, Any, Any, Any]):
    """A LangGraph graph whose runs are guarded. `guard` makes one.

    Every way to run a graph leads to `stream` or `astream`. They also take `drop_due=True`.
    """

    guard_options: ClassVar[GuardOptions]
    """On a class of the graph's own, because `with_config` and `copy` keep only the class."""

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **keywords: Any
    ) -> Iterator[Any]:
        if not (attempt := self._attempt(input, config, keywords)):
            yield from super().stream(input, config, **keywords)
            return
        follow(attempt.begin(is_async=False))
        chunks: Any = super().stream(attempt.input, attempt.config, **attempt.keywords)
        last = []
        try:
            for chunk in chunks:
                if attempt.warden.is_at_rest:
                    # The caller may answer the question inside its loop, so the run ends first.
                    last = [chunk, *chunks]
                    break
                attempt.note_chunk()
                yield chunk
                if not attempt.note_reading():
                    follow(attempt.take_again())
        except BaseException as error:
            follow(_left(attempt, Wait(chunks.close, chunks.close), error))
            raise
        follow(attempt.end(None))
        yield from last

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **keywords: Any
    ) -> AsyncIterator[Any]:
        if not (attempt := self._attempt(input, config, keywords)):
            async for chunk in super().astream(input, config, **keywords):
                yield chunk
            return
        await afollow(attempt.begin(is_async=True))
        chunks: Any = super().astream(attempt.input, attempt.config, **attempt.keywords)
        last = []
        try:
            async for chunk in chunks:
                if attempt.warden.is_at_rest:
                    last = [chunk, *[later async for later in chunks]]
                    break
                attempt.note_chunk()
                yield chunk
                if not attempt.note_reading():
                    await afollow(attempt.take_again())
        except BaseException as error:
            await afollow_to_the_end(_left(attempt, Wait(chunks.aclose, chunks.aclose), error))
            raise
        await afollow_to_the_end(attempt.end(None))
        for chunk in last:
            yield chunk

    def bulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Any]
    ) -> RunnableConfig:
        with self._lock_for(config):
            return super().bulk_update_state(config, supersteps)

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Any]
    ) -> RunnableConfig:
        async with self._lock_for(config):
            return await super().abulk_update_state(config, supersteps)

    def recover(self, *, on_progress: Progress | None = None) -> RecoveryReport:
        """Finish this graph's runs that were cut off. Any worker may call this at any time."""
        return self._recovery().run(on_progress)

    def settle(
        self,
        thread_id: Id,
        *,
        happened: bool,
        result: Any = None,
        step: Doubt | str | None = None,
        resume: bool = True,
    ) -> ThreadInfo:
        """Say what became of a step in doubt. Once none is left, the run goes on.

        Args:
            happened: If it did, it gets `result` and does not run again. If not, it runs.
            result: What the tool, the `@task` or the node would have returned.
            step: Which one, by its id or its name, if several are in doubt.
            resume: With `False`, the run is left for the next `recover`.
        """
        return follow(self._settling(thread_id, happened, result, step, resume))

    def check(self, *, on_progress: Progress | None = None) -> list[Misfit]:
        """Say what this graph could not go on with, in its threads that are not done."""
        saver = without_refreshing(self._own_saver())
        return fitness.check(self, self.guard_options.name or str(self.name), saver, on_progress)

    def restart_of(self, info: ThreadInfo) -> Restart:
        """Return the config and the keywords with which to run a thread as its last run was."""
        return self._recovery().restart(info)

    async def arecover(self, *, on_progress: Progress | None = None) -> RecoveryReport:
        return await self._recovery().arun(on_progress)

    async def asettle(
        self,
        thread_id: Id,
        *,
        happened: bool,
        result: Any = None,
        step: Doubt | str | None = None,
        resume: bool = True,
    ) -> ThreadInfo:
        return await afollow(self._settling(thread_id, happened, result, step, resume))

    async def acheck(self, *, on_progress: Progress | None = None) -> list[Misfit]:
        return await asyncio.to_thread(self.check, on_progress=on_progress)

    def _attempt(
        self, input: Any, config: RunnableConfig | None, keywords: dict[str, Any]
    ) -> Attempt | None:
        """Return `None` for a subgraph, which its caller's guard looks after."""
        merged = merged_config(self, config)
        settings = merged["configurable"]
        if compat.TASK_ID not in settings:
            saver = self._saver_for(settings)
            return Attempt(self, self.guard_options, saver, (input, config, keywords), merged)
        if OVERSEER not in settings:
            raise UsageError(
                f"The guarded graph {self.guard_options.name!r} is called as a subgraph of one "
                "that has no guard, so it would run without. Guard the outermost graph."
            )
        return None

    def _lock_for(self, config: RunnableConfig) -> ThreadLock | nullcontext[None]:
        if OVERSEER in config.get("configurable", {}):
            # This is inside a run, which has the lock already.
            return nullcontext()
        settings, options = merged_config(self, config)["configurable"], self.guard_options
        saver = self._saver_for(settings)
        thread = threads_of(saver)[arguments.required_id("thread_id", settings.get("thread_id"))]

        def look(standing: Standing) -> None:
            contents = Contents(thread.id, standing.snapshot, standing.codec)
            require_own_and_certain(self, options.name, thread.id, standing, contents)

        lock = saver.lock(thread.id, wait=options.wait)
        lock.check = lambda: thread.standing(look)
        return lock

    def _settling(
        self, thread_id: Id, happened: bool, result: Any, step: Doubt | str | None, resume: bool
    ) -> Plan[ThreadInfo]:
        if not isinstance(happened, bool) or (result is not None and not happened):
            raise UsageError("Pass happened=True with the step's result, or happened=False alone.")
        return self._recovery().settle(
            arguments.required_id("thread_id", thread_id),
            step.id if isinstance(step, Doubt) else step,
            happened=happened,
            result=result,
            resumes=resume,
        )

    def _recovery(self) -> Recovery:
        return Recovery(self, self.guard_options, self._own_saver())

    def _own_saver(self) -> AerospikeSaver:
        return self._saver_for({})

    def _saver_for(self, settings: Mapping[str, Any]) -> AerospikeSaver:
        saver = _saver_in(settings.get(compat.LENT_SAVER, self.checkpointer))
        return compat.with_allowlist(saver, self)  # type: ignore[no-any-return]


def _guarded(graph: Any, options: GuardOptions) -> GuardedGraph:
    install()
    kind = type(f"Guarded{type(graph).__name__}", (GuardedGraph, type(graph)), {})
    kind.guard_options = options  # type: ignore[attr-defined]
    return _as(kind, graph)  # type: ignore[no-any-return]


def _as(kind: Any, graph: Any) -> Any:
    twin = object.__new__(kind)
    vars(twin).update(vars(graph))
    return twin


def _left(attempt: Attempt, close: Wait, error: BaseException) -> Plan[None]:
    try:
        yield close
    finally:
        yield from attempt.end(error)


def _saver_in(checkpointer: object, depth: int = 3) -> AerospikeSaver:
    """Also look inside a saver that wraps ours, as the Agent Server's does."""
    found = [checkpointer]
    for _ in range(depth):
        for candidate in found:
            if isinstance(candidate, AerospikeSaver):
                return candidate
        wrappers = (one for one in found if isinstance(one, BaseCheckpointSaver))
        found = [inner for wrapper in wrappers for inner in vars(wrapper).values()]
    raise UsageError(
        "A guarded graph needs an AerospikeSaver, which holds its locks and its journal. Compile "
        "it with checkpointer=AerospikeSaver..."
    )
