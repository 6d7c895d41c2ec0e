"""Shaping a correction so that the run goes on with what was due.

`update_state` acts as one node, and schedules only what that node's edges lead to. Left
alone it forgets a `Command(goto=...)` and parallel branches, or guesses an earlier node and
runs finished work again.
"""

from collections.abc import Iterator
from typing import Any

from langgraph.checkpoint.serde.types import TASKS
from langgraph.constants import END, START
from langgraph.types import Command

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.timetravel.frames import Frame


def plan_update(
    graph: Any, lineage: Iterator[Frame], values: Any, as_node: str | None
) -> tuple[Any, str]:
    """Return the arguments for `update_state` at the first frame of `lineage`."""
    builder, frame = getattr(graph, "builder", None), next(lineage)
    if as_node and (builder is None or isinstance(values, Command) or as_node in frame.next):
        return values, as_node
    if builder is None:
        raise UsageError("Only a StateGraph's state can be corrected without naming as_node.")
    if frame.next == (START,):
        return values, as_node or START
    ran = _last_nodes(frame, lineage)
    node = as_node or _choose(builder, ran or _predecessors(builder, frame))
    if isinstance(values, Command) or (ran and node not in ran):
        return values, node
    # What the node's own edges decide is decided again, on the corrected state.
    own = _static(builder, node) | _conditional(builder, node)
    own -= {end for other in (ran or set()) - {node} for end in _static(builder, other)}
    sends = frame.saved.checkpoint["channel_values"].get(TASKS, [])
    due = [send for send in sends if send.node not in _conditional(builder, node)]
    due += [name for name in frame.next[len(sends) :] if name not in own]
    return (Command(update=values, goto=due) if due else values), node


def _last_nodes(frame: Frame, ancestors: Iterator[Frame]) -> set[str] | None:
    """Return the nodes of the last step, if the checkpoint before that step is stored."""
    for parent in ancestors:
        source = frame.saved.metadata.get("source")
        steps = frame.saved.metadata.get("step", 0) - parent.saved.metadata.get("step", 0)
        # A copy of a checkpoint hangs under the original's parent, one step later.
        if (source, steps) in (("loop", 1), ("fork", 2)):
            return set(parent.next)
        if source not in ("update", "fork") or frame.next != parent.next:
            break
        frame = parent
    return None


def _predecessors(builder: Any, frame: Frame) -> set[str]:
    due, nodes = set(frame.next or [END]), [START, *builder.nodes]
    leading = {n for n in nodes if due & (_static(builder, n) | _conditional(builder, n))}
    # Failing that a Command led here, and any node without edges can stand in for its sender.
    return leading or {n for n in nodes if not (_static(builder, n) or n in builder.branches)}


def _choose(builder: Any, nodes: set[str]) -> str:
    # Among nodes without edges, the choice changes nothing.
    if len(nodes) == 1 or (
        nodes and not any(_static(builder, n) or n in builder.branches for n in nodes)
    ):
        return min(nodes)
    raise UsageError(
        "It is not clear which node the correction should come from. Name it with as_node: "
        f"{', '.join(sorted(nodes or builder.nodes))}."
    )


def _static(builder: Any, node: str) -> set[str]:
    joins = {end for starts, end in builder.waiting_edges if node in starts}
    return joins | {end for start, end in builder.edges if start == node}


def _conditional(builder: Any, node: str) -> set[str]:
    branches = builder.branches[node].values() if node in builder.branches else ()
    return {end for b in branches for end in (b.ends.values() if b.ends else [*builder.nodes, END])}
