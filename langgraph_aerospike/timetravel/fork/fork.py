"""Starting a new branch at a checkpoint, clear of LangGraph's traps."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langgraph.channels import AnyValue, EphemeralValue, Topic
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, PendingWrite
from langgraph.constants import START
from langgraph.errors import InvalidUpdateError
from langgraph.types import Command

from langgraph_aerospike import arguments, compat, schedules
from langgraph_aerospike.checkpoints import ForkOrigin, NewCheckpoint, Outline, Threads, config_of
from langgraph_aerospike.errors import SaverError, UsageError
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.timetravel.differences import fields_of
from langgraph_aerospike.timetravel.fork import drafts, routes
from langgraph_aerospike.timetravel.fork.checkout import repeated, rewound_subgraphs
from langgraph_aerospike.timetravel.fork.finished import finished_work
from langgraph_aerospike.timetravel.fork.releases import (
    check_stateful_subgraphs,
    spared_in_own_thread,
)
from langgraph_aerospike.timetravel.frames import Frame, Frames
from langgraph_aerospike.timetravel.settings import settings_to_hand_on
from langgraph_aerospike.timetravel.tree import ThreadTree

logger = logging.getLogger("langgraph_aerospike")

UpdateArguments = tuple[RunnableConfig, Any, str]


class Fork:
    """A fork that has been checked and planned, and can be made once, sync or async.

    With a correction it is LangGraph's `update_state`, on a `Draft` that reviews the checkpoint
    before it is stored. `routes.py` decides which nodes are due there.

    Args:
        threads: The saver's, as the frames were read from them.
        keeps_results: Whether the finished tasks of a step that has not ended stay finished.
    """

    def __init__(
        self,
        saver: AerospikeSaver,
        threads: Threads,
        frames: Frames,
        checkpoint: Outline,
        values: Any,
        as_node: str | None,
        thread_id: arguments.Id | None,
        *,
        keeps_results: bool,
    ) -> None:
        self._keeps_results, self._as_node = keeps_results, as_node
        self._saver, self._threads, self._values = saver, threads, values
        self._frames, self._checkpoint, tree = frames, checkpoint, frames.tree
        corrects = values is not None or as_node is not None
        self._new_thread = (
            None if thread_id is None else arguments.required_id("thread_id", thread_id)
        )
        if ":" in checkpoint.namespace and not self._new_thread:
            raise UsageError(
                f"{tree.ref(checkpoint)} is inside one call of a subgraph. In the same thread "
                "LangGraph would start that call again, and drop the fork. Give a thread_id."
            )
        check_stateful_subgraphs(tree, checkpoint, corrects=corrects)
        self._settings = settings_to_hand_on(tree, checkpoint)
        self._is_ours_to_delete = False
        """Whether the new thread is stored, and had nothing before."""
        self._config = tree.config(checkpoint)
        self._config["configurable"]["thread_id"] = self._new_thread or tree.id
        self._additions: list[NewCheckpoint] = []
        """Checkpoints that are saved directly, beside or in place of an `update_state`."""
        self._needs_update = corrects or not self._new_thread
        """Whether it takes an `update_state`. A plain copy into a new thread mostly does not."""
        self._is_replay = not self._new_thread or _may_call_a_stateful_subgraph(tree, checkpoint)
        """Whether the fork must be run by its checkpoint's id, and not just by its thread's."""
        self._graph = frames.graph_of(checkpoint)
        if self._graph is not None:
            self._plan_update(as_node, corrects=corrects)
        elif self._needs_update:
            raise UsageError(
                f"{tree.ref(checkpoint)} can only be changed through its graph, which is "
                "not given or is a subgraph that a tool calls. Fork at the step that called it."
            )

    def make(self) -> RunnableConfig:
        """Store the fork, and return the config that runs it."""
        self._begin()
        try:
            if rehearsal := self._rehearsal():
                with _unless_a_router_fails():
                    self._graph.update_state(*rehearsal)
            if self._needs_update:
                self._config = self._graph.update_state(*self._update())
        except Exception as error:
            self._abandon(error)
        self._store_additions()
        return self._result()

    async def amake(self) -> RunnableConfig:
        # The updates themselves are async, because they run the graph's routers.
        await asyncio.to_thread(self._begin)
        try:
            if rehearsal := self._rehearsal():
                with _unless_a_router_fails():
                    await self._graph.aupdate_state(*rehearsal)
            if self._needs_update:
                self._config = await self._graph.aupdate_state(*self._update())
        except Exception as error:
            await asyncio.to_thread(self._abandon, error)
        await asyncio.to_thread(self._store_additions)
        return self._result()

    def _plan_update(self, as_node: str | None, *, corrects: bool) -> None:
        saver, frames, checkpoint = self._saver, self._frames, self._checkpoint
        tree, self._no_writes_to = frames.tree, None
        if not self._new_thread:
            self._no_writes_to = spared_in_own_thread(frames.graph, checkpoint, corrects=corrects)
        self._source = frames.to_run_from(checkpoint)
        self._needs_update |= self._source.is_mended
        if not (self._new_thread or checkpoint.namespace):
            inner = (call.namespace for call in tree.in_subgraphs)
            self._additions = rewound_subgraphs(saver, frames, checkpoint, inner)
        # A copy has a new id, which makes new tasks, and those ask their questions again.
        self._node = compat.COPY
        self._plan: routes.Plan | None = routes.Unchanged(self._source)
        if not corrects:
            routes.require_known_nodes(self._graph, self._source)
        if corrects:
            ancestors = map(frames.at, tree.lineage(tree.parent(checkpoint)))
            self._node, self._plan = routes.plan(
                self._graph, self._source, ancestors, self._values, as_node
            )
            _check_keys(self._graph, self._node, self._values)
        elif self._additions:
            # From a copy, LangGraph would take the subgraphs back one step too far.
            self._additions.append(child := repeated(saver, frames, self._source))
            self._config, self._needs_update = config_of(tree.id, "", child.id), False

    def _begin(self) -> None:
        if not self._new_thread:
            logger.info("A fork is about to become its thread's head. thread_id= avoids that.")
        elif not self._needs_update:
            # Otherwise the draft makes the copy, once the graph has accepted the update.
            self._copy(self._new_thread)

    def _copy(self, new_thread: str) -> None:
        tree, checkpoint, threads = self._frames.tree, self._checkpoint, self._threads
        is_vacant = threads[new_thread].info() is None
        root = (checkpoint.metadata.get("parents") or {}).get("", checkpoint.id)
        origin = ForkOrigin(root, tree.reader.mark)
        threads[tree.id].copy_to(new_thread, _lineage_of(tree, checkpoint), origin=origin)
        self._is_ours_to_delete = is_vacant

    def _store_additions(self) -> None:
        if self._additions:
            self._threads[self._additions[0].at.thread_id].save_together(self._additions)
        if self._keeps_results and self._graph is not None and not self._checkpoint.namespace:
            thread = self._threads[self._config["configurable"]["thread_id"]]
            if kept := finished_work(self._frames, self._checkpoint, thread, self._as_node):
                thread.save_together(kept)
                # With the checkpoint's id, LangGraph would run the whole step afresh.
                self._config, self._is_replay = {"configurable": {"thread_id": thread.id}}, True

    def _rehearsal(self) -> UpdateArguments | None:
        """Return an update that stores nothing, and notes where the routers lead as things are."""
        if not (self._needs_update and isinstance(plan := self._plan, routes.Amendment)):
            return None

        def note(checkpoint: Checkpoint, *_: object) -> bool:
            plan.uncorrected = schedules.routes_in(checkpoint["channel_values"])
            return False

        return self._arguments(None, note) if plan.has_routers else None

    def _update(self) -> UpdateArguments:
        def review(
            checkpoint: Checkpoint, new: ChannelVersions, writes: list[PendingWrite]
        ) -> bool:
            if self._plan:
                schedule = self._plan.schedule(checkpoint["channel_values"])
                drafts.reschedule(self._saver, checkpoint, new, schedule)
            drafts.validate(self._graph, self._saver, self._source, checkpoint, writes)
            return True

        return self._arguments(self._values, review)

    def _arguments(self, values: Any, review: drafts.Review) -> UpdateArguments:
        if isinstance(self._plan, routes.Amendment):
            fleeting = _fleeting_values(self._graph, self._source)
            if carried := {k: v for k, v in fleeting.items() if k not in _keys_of(values)}:
                values = [Command(update=carried), values]
        # Deferred nodes outlast an update, and would pass for where the node's own edges lead.
        deferred = [
            name
            for name, value in self._source.stored.items()
            if name.startswith(compat.TRIGGER) and value is not None
        ]
        tip, planned = self._frames.tree.config(self._checkpoint), None
        if new := self._new_thread:
            planned = drafts.PlannedCopy(new, tip, partial(self._copy, new))
        hidden = deferred if self._plan else []
        draft = drafts.Draft(self._saver, review, planned, hidden, self._no_writes_to)
        return compat.lending(draft, self._with_settings(self._config)), values, self._node

    def _result(self) -> RunnableConfig:
        # A new thread is all the fork's, so its id serves for every later resume as well.
        if not self._is_replay:
            return self._with_settings({"configurable": {"thread_id": self._new_thread}})
        return self._with_settings(self._config)

    def _with_settings(self, config: RunnableConfig) -> RunnableConfig:
        """Nodes and routers get what the application gave the run, such as a `user_id`."""
        return {**config, "configurable": {**self._settings, **config["configurable"]}}

    def _abandon(self, error: Exception) -> NoReturn:
        if self._new_thread and self._is_ours_to_delete:
            self._saver.delete_thread(self._new_thread)
        bad_values = (InvalidUpdateError, ValueError, TypeError, NotImplementedError)
        if isinstance(error, bad_values) and not isinstance(error, SaverError):
            raise UsageError(
                f"The graph refused the correction: {error}. Nothing was changed. Check the "
                "values and their types, and as_node if it is given."
            ) from error
        raise error


@contextmanager
def _unless_a_router_fails() -> Iterator[None]:
    try:
        yield
    except SaverError:
        raise
    except Exception:
        # The correction may be what it needs. If not, the real update raises this again.
        logger.debug("A router fails on the uncorrected state.", exc_info=True)


def _may_call_a_stateful_subgraph(tree: ThreadTree, checkpoint: Outline) -> bool:
    """Without a checkpoint id, LangGraph would resume its last call and ignore the new input."""
    return (
        not checkpoint.namespace
        and tree.has_stateful_subgraph()
        and bool(Frames(tree, None).at(checkpoint).next)
    )


def _fleeting_values(graph: Any, source: Frame) -> dict[str, Any]:
    """Return what the state holds for one step only. An update is a step, and would clear it."""
    return {
        name: value
        for name, value in source.channels.items()
        if isinstance(spec := graph.channels[name], EphemeralValue | AnyValue)
        or (isinstance(spec, Topic) and not spec.accumulate)
    }


def _keys_of(values: Any) -> list[Any]:
    update = values.update if isinstance(values, Command) else values
    return list(fields_of(update) or ())


def _check_keys(graph: Any, node: str, values: Any) -> None:
    """Refuse the keys that LangGraph would drop without a word."""
    keys = graph.stream_channels_asis
    update = values.update if isinstance(values, Command) else values
    named = update if isinstance(update, Mapping) and not isinstance(keys, str) else ()
    if strangers := [str(key) for key in named if key not in graph.channels]:
        raise UsageError(f"The state has no {', '.join(strangers)}. It has {', '.join(keys)}.")
    if node == START and named:
        inputs = graph.builder.schemas[graph.builder.input_schema]
        if strangers := [key for key in named if key not in inputs]:
            raise UsageError(
                f"A correction here is part of the input, which has no {', '.join(strangers)}. "
                "Fork at a later step, or name a node with as_node."
            )


def _lineage_of(tree: ThreadTree, checkpoint: Outline) -> dict[tuple[str, str], bool]:
    """Choose what led to a checkpoint. What happened from there on, answers too, stays behind."""
    callers = (checkpoint.metadata.get("parents") or {}).items()
    tips = [checkpoint, *filter(None, (tree.get(*caller) for caller in callers))]
    chosen = {(c.namespace, c.id): c is not tip for tip in tips for c in tree.lineage(tip)}
    on_the_way = {tip.namespace for tip in tips}
    for call in (call for tip in tips for call in tree.calls_before(tip)):
        if call.namespace not in on_the_way:
            chosen[call.namespace, call.id] = True
    return chosen
