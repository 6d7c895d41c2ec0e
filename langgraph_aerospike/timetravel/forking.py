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

from langgraph_aerospike import arguments, compat
from langgraph_aerospike.checkpoints.model import NewCheckpoint, Outline, config_of
from langgraph_aerospike.errors import SaverError, UsageError
from langgraph_aerospike.saver import AerospikeSaver, repository_of
from langgraph_aerospike.timetravel import drafts, routing, schedules
from langgraph_aerospike.timetravel.changes import fields_of
from langgraph_aerospike.timetravel.checkout import repeated, subgraph_memories
from langgraph_aerospike.timetravel.frames import Frame, Frames, graph_at
from langgraph_aerospike.timetravel.references import Place, ThreadTree
from langgraph_aerospike.timetravel.releases import check_subgraph_memory, forking_in_place
from langgraph_aerospike.timetravel.settings import settings_to_hand_on

logger = logging.getLogger("langgraph_aerospike")

UpdateArguments = tuple[RunnableConfig, Any, str]


class Fork:
    """A fork that has been checked and planned, and can be made once, sync or async."""

    def __init__(
        self,
        saver: AerospikeSaver,
        root: Any,
        place: Place,
        values: Any,
        as_node: str | None,
        thread_id: arguments.Id | None,
    ) -> None:
        self._saver, self._place, self._values = saver, place, values
        thread, checkpoint = place
        corrects = values is not None or as_node is not None
        self._new_thread = (
            None if thread_id is None else arguments.required_id("thread_id", thread_id)
        )
        if ":" in checkpoint.namespace and not self._new_thread:
            raise UsageError(
                f"{thread.ref(checkpoint)} is inside one call of a subgraph. In the same thread "
                "LangGraph would start that call again, and drop the fork. Give a thread_id."
            )
        check_subgraph_memory(place, corrects=corrects)
        self._settings = settings_to_hand_on(thread, checkpoint)
        self._is_ours_to_delete = False
        """Whether the new thread is stored, and had nothing before."""
        self._config = thread.config(checkpoint)
        self._config["configurable"]["thread_id"] = self._new_thread or thread.id
        self._additions: list[NewCheckpoint] = []
        """Checkpoints that are saved directly, beside or in place of an `update_state`."""
        self._updates = corrects or not self._new_thread
        """Whether it takes an `update_state`. A plain copy into a new thread does not."""
        self._is_replay = not self._new_thread or _may_call_a_subgraph_with_memory(place)
        """Whether the fork must be run by its checkpoint's id, and not just by its thread's."""
        self._graph = graph_at(root, checkpoint.namespace)
        if self._graph is not None:
            self._plan_update(root, as_node, corrects=corrects)
        elif self._updates:
            raise UsageError(
                f"{thread.ref(checkpoint)} can only be changed through its graph, which is "
                "not given or is a subgraph that a tool calls. Fork at the step that called it."
            )

    def make(self) -> RunnableConfig:
        """Store the fork, and return the config that runs it."""
        self._begin()
        try:
            if rehearsal := self._rehearsal():
                with _unless_a_router_fails():
                    self._graph.update_state(*rehearsal)
            if self._updates:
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
            if self._updates:
                self._config = await self._graph.aupdate_state(*self._update())
        except Exception as error:
            await asyncio.to_thread(self._abandon, error)
        await asyncio.to_thread(self._store_additions)
        return self._result()

    def _plan_update(self, root: Any, as_node: str | None, *, corrects: bool) -> None:
        saver, (thread, checkpoint) = self._saver, self._place
        if not self._new_thread:
            own = root.copy({"checkpointer": saver})
            self._saver = forking_in_place(own, checkpoint, corrects=corrects).checkpointer
        frames = Frames(thread, root)
        self._source = frames.to_run_from(checkpoint)
        self._updates |= self._source.is_mended
        if not (self._new_thread or checkpoint.namespace):
            self._additions = subgraph_memories(saver, frames, checkpoint)
        # A copy has a new id, which makes new tasks, and those ask their questions again.
        self._node = compat.COPY
        self._plan: routing.Plan | None = routing.Unchanged(self._source)
        if not corrects:
            routing.require_known_nodes(self._graph, self._source)
        if corrects:
            ancestors = map(frames.at, thread.lineage(thread.parent(checkpoint)))
            self._node, self._plan = routing.plan(
                self._graph, self._source, ancestors, self._values, as_node
            )
            _check_keys(self._graph, self._node, self._values)
        elif self._additions:
            # From a copy, LangGraph would take the subgraphs back one step too far.
            self._additions.append(child := repeated(saver, frames, self._source))
            self._config, self._updates = config_of(thread.id, "", child.id), False

    def _begin(self) -> None:
        if not self._new_thread:
            logger.info("A fork is about to become its thread's head. thread_id= avoids that.")
        elif not self._updates:
            # Otherwise the draft makes the copy, once the graph has accepted the update.
            self._copy(self._new_thread)

    def _copy(self, new_thread: str) -> None:
        (thread, checkpoint), repository = self._place, repository_of(self._saver)
        is_vacant = repository.thread(new_thread) is None
        repository.copy(thread.id, new_thread, _lineage_of(thread, checkpoint), is_fork=True)
        self._is_ours_to_delete = is_vacant

    def _store_additions(self) -> None:
        if self._additions:
            repository_of(self._saver).save_together(self._additions)

    def _rehearsal(self) -> UpdateArguments | None:
        """Return an update that stores nothing, and notes where the routers lead as things are."""
        if not (self._updates and isinstance(plan := self._plan, routing.Amendment)):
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
        if isinstance(self._plan, routing.Amendment):
            fleeting = _fleeting_values(self._graph, self._source)
            if carried := {k: v for k, v in fleeting.items() if k not in _keys_of(values)}:
                values = [Command(update=carried), values]
        # Deferred nodes outlast an update, and would pass for where the node's own edges lead.
        deferred = [
            name
            for name, value in self._source.stored.items()
            if name.startswith(compat.TRIGGER) and value is not None
        ]
        (thread, checkpoint), planned = self._place, None
        if new := self._new_thread:
            planned = drafts.PlannedCopy(new, thread.config(checkpoint), partial(self._copy, new))
        draft = drafts.draft_of(self._saver, deferred if self._plan else [], review, planned)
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


def _may_call_a_subgraph_with_memory(place: Place) -> bool:
    """Without a checkpoint id, LangGraph would resume its last call and ignore the new input."""
    thread, checkpoint = place
    return (
        not checkpoint.namespace
        and any(":" not in call.namespace for call in thread.in_subgraphs)
        and bool(Frames(thread, None).at(checkpoint).next)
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


def _lineage_of(thread: ThreadTree, checkpoint: Outline) -> dict[tuple[str, str], bool]:
    """Choose what led to a checkpoint. What happened from there on, answers too, stays behind."""
    callers = (checkpoint.metadata.get("parents") or {}).items()
    tips = [checkpoint, *filter(None, (thread.get(*caller) for caller in callers))]
    chosen = {(c.namespace, c.id): c is not tip for tip in tips for c in thread.lineage(tip)}
    on_the_way = {tip.namespace for tip in tips}
    for call in (call for tip in tips for call in thread.calls_before(tip)):
        if call.namespace not in on_the_way:
            chosen[call.namespace, call.id] = True
    return chosen
