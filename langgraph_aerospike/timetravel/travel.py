"""`TimeTravel`, which is `History` for users."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel

from langgraph_aerospike.arguments import Id
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.reports import Effect, PromotionReport, RebaseReport, ReplayReport
from langgraph_aerospike.runs import while_changing
from langgraph_aerospike.runtime import afollow, follow, traced
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.timetravel.chat.conversation import Utterance
from langgraph_aerospike.timetravel.histories import Histories
from langgraph_aerospike.timetravel.history import Branch, Diff, History
from langgraph_aerospike.timetravel.references import Ref
from langgraph_aerospike.timetravel.replay.promotion import Promotion
from langgraph_aerospike.timetravel.replay.rebase import Rebase, RebaseRequest
from langgraph_aerospike.timetravel.replay.replay import replay_of
from langgraph_aerospike.timetravel.replay.replayer import Compare
from langgraph_aerospike.timetravel.steps import LogEntry

Names = Collection[Any]
"""Of nodes, `@task`s and tools."""

Allow = Callable[[Effect], object] | Collection[Effect | str] | bool | None


class TimeTravel:
    """Look through a graph's saved runs, and branch off them.

    A reference is `thread`, `thread@step`, `thread@short-id`, a config, or anything that
    has one, such as a log entry. One that is unknown or ambiguous raises, with candidates.
    """

    def __init__(self, graph: Pregel[Any, Any, Any, Any]) -> None:
        saver = getattr(graph, "checkpointer", None)
        if not isinstance(saver, AerospikeSaver):
            raise UsageError(
                "TimeTravel takes a graph from compile(checkpointer=AerospikeSaver...)."
            )
        self._histories = Histories(saver, graph)
        self._telemetry = saver._telemetry  # noqa: SLF001

    @traced("log")
    def log(
        self,
        ref: Ref,
        all_branches: bool = False,
        *,
        limit: int | None = None,
        before: Ref | None = None,
        grep: str | None = None,
    ) -> list[LogEntry]:
        """Describe each step that led to `ref`, or every step of the thread, newest first.

        Args:
            limit: At most this many.
            before: The last entry of a page, to get the next one.
            grep: Only the steps that said or wrote this phrase, in any letter case.
        """
        history, last = self._histories[ref], None if before is None else self._histories[before]
        return history.log(all_branches=bool(all_branches), limit=limit, before=last, grep=grep)

    @traced("messages")
    def messages(self, ref: Ref) -> list[Utterance]:
        """Return all that was said on the way to `ref`, oldest first, also what is gone by now."""
        return self._histories[ref].messages()

    @traced("branches")
    def branches(self, thread_id: Id) -> list[Branch]:
        """Return the tips of a thread, newest first."""
        return self._histories[{"configurable": {"thread_id": thread_id}}].branches()

    @traced("find")
    def find(self, ref: Ref, predicate: Callable[[Any], object]) -> RunnableConfig | None:
        """Return the earliest checkpoint on the way to `ref` whose state matches."""
        return self._histories[ref].find(predicate)

    @traced("diff")
    def diff(self, a: Ref, b: Ref | None = None) -> Diff:
        """Compare `a` with `b` or, by default, `a`'s parent with `a`."""
        first = self._histories[a]
        return first.diff() if b is None else self._histories[b].diff(first)

    @traced("fork")
    def fork(
        self, ref: Ref, values: Any = None, as_node: str | None = None, thread_id: Id | None = None
    ) -> RunnableConfig:
        """Branch off at `ref`, and return the config for `graph.invoke(None, config)`.

        The config has the settings that are stored for the run, such as its `user_id`.

        Args:
            values: A correction, applied through the reducers as if `as_node` had returned it.
            as_node: By default the node that ran last, so that the run goes on from `ref`.
            thread_id: A new thread for the fork. Without it, the fork becomes the head of
                the same thread, also for someone who is still talking on it.
        """
        history = self._histories[ref]
        with self._holding(history, thread_id):
            return history.fork(values, as_node, thread_id).make()

    @traced("checkout")
    def checkout(self, ref: Ref) -> RunnableConfig:
        """Make the branch whose tip is `ref` the head, and return the thread's config.

        No branch is added and no node runs. A question that was open there is open again.
        """
        history = self._histories[ref]
        with self._holding(history, None):
            # Read again, because the run that had the lock may have moved the head.
            return self._histories[history.config].checkout()

    @traced("replay")
    def replay(
        self,
        ref: Ref,
        live: Names = (),
        *,
        compare: Compare | None = None,
        config: Mapping[str, Any] | None = None,
        context: Any = None,
    ) -> ReplayReport:
        """Run the branch that ends at `ref` through today's graph, and say if it goes the same way.

        Nothing is written, and only the steps in `live` run. Recorded results stand in for others.

        Args:
            compare: A stricter test. It takes a live step's recorded result and today's.
            config: Settings that are not stored, if the guard does not give them. So is `context`.
        """
        return follow(replay_of(self._histories, ref, live, compare, config, context))

    @traced("rebase")
    def rebase(
        self,
        ref: Ref,
        values: Any = None,
        live: Names = (),
        allow: Allow = None,
        thread_id: Id | None = None,
        *,
        answers: Mapping[str, Any] | None = None,
        as_node: str | None = None,
        config: Mapping[str, Any] | None = None,
        context: Any = None,
    ) -> RebaseReport:
        """Correct the state at `ref` in a new thread, and carry the later turns over it.

        Recorded results are reused. A step that has none, and is not `live`, is held. Call this
        again with the same correction to go on, also after the original has had more turns.

        Args:
            allow: The held steps that may run: some of `held`, their names, or a function of one.
            answers: For held questions, by their ids.
        """
        request = RebaseRequest(
            ref, values, live, allow, thread_id, as_node, answers, config, context
        )
        return follow(Rebase(self._histories, request).run())

    @traced("promote")
    def promote(self, fork: Id | RebaseReport, *, drop_turns: bool = False) -> PromotionReport:
        """Make a fork's branch its original's head, and write the memories that it held back.

        Args:
            drop_turns: Do so also if the original has later turns that the fork lacks.
        """
        return follow(Promotion(self._histories, fork, drops_turns=drop_turns).run())

    def _holding(self, history: History, new_thread: Id | None) -> Any:
        """A guarded graph's thread is changed only between its runs."""
        graph = self._histories.graph if new_thread is None else None
        return while_changing(graph, history.thread_id)

    @traced("log")
    async def alog(
        self,
        ref: Ref,
        all_branches: bool = False,
        *,
        limit: int | None = None,
        before: Ref | None = None,
        grep: str | None = None,
    ) -> list[LogEntry]:
        return await asyncio.to_thread(
            self.log, ref, all_branches, limit=limit, before=before, grep=grep
        )

    @traced("messages")
    async def amessages(self, ref: Ref) -> list[Utterance]:
        return await asyncio.to_thread(self.messages, ref)

    @traced("branches")
    async def abranches(self, thread_id: Id) -> list[Branch]:
        return await asyncio.to_thread(self.branches, thread_id)

    @traced("find")
    async def afind(self, ref: Ref, predicate: Callable[[Any], object]) -> RunnableConfig | None:
        return await asyncio.to_thread(self.find, ref, predicate)

    @traced("diff")
    async def adiff(self, a: Ref, b: Ref | None = None) -> Diff:
        return await asyncio.to_thread(self.diff, a, b)

    @traced("fork")
    async def afork(
        self, ref: Ref, values: Any = None, as_node: str | None = None, thread_id: Id | None = None
    ) -> RunnableConfig:
        history = await asyncio.to_thread(self._histories.__getitem__, ref)
        async with self._holding(history, thread_id):
            fork = await asyncio.to_thread(history.fork, values, as_node, thread_id)
            return await fork.amake()

    @traced("checkout")
    async def acheckout(self, ref: Ref) -> RunnableConfig:
        return await asyncio.to_thread(self.checkout, ref)

    @traced("replay")
    async def areplay(
        self,
        ref: Ref,
        live: Names = (),
        *,
        compare: Compare | None = None,
        config: Mapping[str, Any] | None = None,
        context: Any = None,
    ) -> ReplayReport:
        return await afollow(replay_of(self._histories, ref, live, compare, config, context))

    @traced("rebase")
    async def arebase(
        self,
        ref: Ref,
        values: Any = None,
        live: Names = (),
        allow: Allow = None,
        thread_id: Id | None = None,
        *,
        answers: Mapping[str, Any] | None = None,
        as_node: str | None = None,
        config: Mapping[str, Any] | None = None,
        context: Any = None,
    ) -> RebaseReport:
        request = RebaseRequest(
            ref, values, live, allow, thread_id, as_node, answers, config, context
        )
        return await afollow(Rebase(self._histories, request).run())

    @traced("promote")
    async def apromote(
        self, fork: Id | RebaseReport, *, drop_turns: bool = False
    ) -> PromotionReport:
        return await afollow(Promotion(self._histories, fork, drops_turns=drop_turns).run())
