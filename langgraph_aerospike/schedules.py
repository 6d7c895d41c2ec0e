"""What a checkpoint has due, as LangGraph's own channels record it.

A node is due if its trigger channel has a value, or a join that leads to it is full, or a `Send`
names it. The channels of a deferred node also hold a flag, which is set once all else has run.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, TASKS
from langgraph.constants import START
from langgraph.types import Send

from langgraph_aerospike import compat
from langgraph_aerospike.compat import JOIN, PULL, TRIGGER, field_of, task_id

Route = str | Send
"""Where an edge, a router or a `goto` leads."""

_PRESENT_FORMAT = 4
_FIRST_FORMAT_WITH_TRIGGERS = 3


def next_in(graph: Any, checkpoint: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the nodes that are due, as `StateSnapshot.next` has them."""
    values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]

    def triggers(channel: str, seen: Mapping[str, Any]) -> bool:
        return (
            channel in values
            and graph.channels[channel].from_checkpoint(values[channel]).is_available()
            and (channel not in seen or versions[channel] > seen[channel])
        )

    sent = [field_of(send, "node") for send in values.get(TASKS, [])]
    triggered = [
        name
        for name, node in graph.nodes.items()
        if any(triggers(c, checkpoint["versions_seen"].get(name, {})) for c in node.triggers)
    ]
    return (*(name for name in sent if name in graph.nodes), *triggered)


def inferred_next(checkpoint: Checkpoint) -> tuple[str, ...]:
    """Return the nodes that are due, going by the channels' names alone."""
    values = checkpoint["channel_values"]
    triggered = []
    for channel, stored in values.items():
        if channel == START:
            triggered.append(START)
        elif channel.startswith((TRIGGER, JOIN)) and fires(channel, stored):
            triggered.append(channel.rpartition(":")[2])
    return (*(field_of(send, "node") for send in values.get(TASKS, [])), *sorted({*triggered}))


def may_start(channel: str) -> bool:
    """Whether a channel can make a node due, also in the formats of earlier LangGraphs."""
    return str(channel).startswith((START, "start:", "branch:", TASKS, JOIN))


def is_anything_due(values: Mapping[str, Any]) -> bool:
    """A deferred node counts. A join that only some nodes have reached does not."""
    for channel in filter(may_start, values):
        if channel == TASKS:
            if values[channel]:
                return True
        elif not channel.startswith(JOIN) or _is_full(channel, values[channel]):
            return True
    return False


def fires(channel: str, stored: Any) -> bool:
    """Whether a trigger or a join makes its node due."""
    if channel.startswith(TRIGGER) or is_deferred(stored):
        return not is_deferred(stored)
    return _is_full(channel, stored)


def _is_full(join: str, stored: Any) -> bool:
    # A join only takes its own sources' names, and those may hold a plus sign.
    return len("+".join(arrived(stored))) == len(join.removeprefix(JOIN).rpartition(":")[0])


def still_waiting(channel: str, stored: Any) -> set[str]:
    """Return the nodes that a join carries into the next step."""
    return set() if not stored or fires(channel, stored) else set(arrived(stored))


def mend_joins(values: dict[str, Any], before: Mapping[str, Any], writes: list[Any]) -> bool:
    """Take out of a step's joins the nodes that came later. Return whether there were any.

    By default LangGraph saves in the background, and goes on adding to the set that it is saving.
    """
    mended = {}
    for channel in [name for name in values if name.startswith(JOIN)]:
        real = still_waiting(channel, before.get(channel))
        real.update(node for _, name, node in writes if name == channel)
        if not real.issuperset(nodes := arrived(stored := values[channel])):
            real.intersection_update(nodes)
            mended[channel] = (real, False) if _has_flag(stored) else real
    values.update(mended)
    return bool(mended)


def is_deferred(stored: Any) -> bool:
    """Whether a trigger or a join is held back until all else has run."""
    return _has_flag(stored) and not stored[1]


def arrived(join: Any) -> list[str]:
    """Return the nodes that have reached a join."""
    return list(join[0] if _has_flag(join) else join)


def _has_flag(stored: Any) -> bool:
    return isinstance(stored, list | tuple) and len(stored) == 2 and isinstance(stored[1], bool)


def missing_nodes(graph: Any, checkpoint: Checkpoint) -> list[str]:
    """Return the nodes that are due, or that a join waits to start, and that the graph lacks."""
    values = in_present_format(None, checkpoint)["channel_values"]
    joins = (c for c, v in values.items() if c.startswith(JOIN) and arrived(v))
    routes = (r if isinstance(r, str) else field_of(r, "node") for r in routes_in(values))
    return sorted({*routes, *(join.rpartition(":")[2] for join in joins)} - graph.nodes.keys())


def is_foreign(graph: Any, saved: CheckpointTuple) -> bool:
    """Whether none of a thread's nodes is in the graph. Graphs can share a prefix."""
    checkpoint = saved.checkpoint
    named = {*checkpoint["versions_seen"], *inferred_next(checkpoint)}
    if nodes := {name for name in named if not name.startswith("__")}:
        return nodes.isdisjoint(graph.nodes)
    # Until an `@entrypoint` has returned, only the id of its task has its name.
    stopped = {task for task, kind, _ in saved.pending_writes or () if kind in (INTERRUPT, ERROR)}
    if not (stopped and START in checkpoint["channel_values"]):
        return False
    first, step = START if START in graph.nodes else next(iter(graph.nodes)), saved.metadata["step"]
    return task_id(checkpoint, "", step + 1, first, PULL, START) not in stopped


def routes_in(values: Mapping[str, Any]) -> list[Route]:
    """Return the `Send`s and the triggered nodes, deferred ones too."""
    triggered = [name.removeprefix(TRIGGER) for name in values if name.startswith(TRIGGER)]
    return [*values.get(TASKS, []), *triggered]


def is_schedule(channel: str) -> bool:
    return channel == TASKS or channel.startswith((TRIGGER, JOIN))


def schedule_of(graph: Any, routes: list[Route], joins: Mapping[str, Any]) -> dict[str, Any]:
    """Return the channel values that a step with these routes would have ended with."""
    writes: dict[str, list[Any]] = {name: arrived(join) for name, join in joins.items()}
    writes.update({TRIGGER + route: [None] for route in routes if isinstance(route, str)})
    writes[TASKS] = [route for route in routes if isinstance(route, Send)]
    channels = {
        name: spec.from_checkpoint(compat.no_value())
        for name, spec in graph.channels.items()
        if name in writes
    }
    for name, channel in channels.items():
        channel.update(writes[name])
    if not any(c.is_available() for name, c in channels.items() if name in graph.trigger_to_nodes):
        for channel in channels.values():
            channel.finish()
    return {name: channel.checkpoint() for name, channel in channels.items()}


def in_present_format(graph: Any, checkpoint: Checkpoint) -> Checkpoint:
    """Return a checkpoint that was imported from an earlier LangGraph as it would be now."""
    if checkpoint.get("v", _PRESENT_FORMAT) >= _PRESENT_FORMAT:
        return checkpoint
    old: Any = {
        **checkpoint,
        "channel_values": dict(checkpoint["channel_values"]),
        "channel_versions": dict(checkpoint["channel_versions"]),
        "versions_seen": deepcopy(checkpoint["versions_seen"]),
    }
    if graph is not None:
        compat.migrate(graph, old)
        return old  # type: ignore[no-any-return]
    values, seen = old["channel_values"], old["versions_seen"]
    if sends := old.get("pending_sends"):
        values[TASKS] = sends
    for name in list(values) if old["v"] < _FIRST_FORMAT_WITH_TRIGGERS else ():
        if name.startswith(("start:", "branch:")):
            values[TRIGGER + name.rpartition(":")[2]] = values.pop(name)
        elif isinstance(values[name], str) and values[name] == name:
            # A node's own channel. Its readers are only known if they have run before.
            del values[name]
            readers = (node for node in seen if name in seen[node] and not node.startswith("__"))
            values.update({TRIGGER + node: None for node in readers})
    return old  # type: ignore[no-any-return]
