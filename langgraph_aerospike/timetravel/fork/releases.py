"""What older releases of LangGraph get wrong about a fork."""

from typing import Any

from langgraph_aerospike import compat
from langgraph_aerospike.checkpoints import Outline
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.timetravel.tree import ThreadTree

# The oldest releases that were seen to get each right.
_REENTERS_SUBGRAPHS = (1, 1, 10)
_LEAVES_THE_SOURCE_ALONE = (1, 2, 25)


def spared_in_own_thread(graph: Any, source: Outline, *, corrects: bool) -> str | None:
    """Refuse a fork in the same thread that would go wrong. Name any checkpoint to get no writes.

    An older `update_state` adds the correction to the source's pending writes, where the old branch
    shows it as its own. The fork does not need them: its checkpoint has the corrected values.
    """
    if source.namespace and compat.release() < _REENTERS_SUBGRAPHS:
        # The run would take the subgraph's old result, answers and all.
        raise _needs(_REENTERS_SUBGRAPHS, "A fork inside a subgraph")
    if not corrects or compat.release() >= _LEAVES_THE_SOURCE_ALONE:
        return None
    graphs = [graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))]
    if any(compat.is_delta_channel(c) for g in graphs for c in getattr(g, "channels", {}).values()):
        # It is rebuilt from the source's writes, so every branch would get the correction.
        raise _needs(_LEAVES_THE_SOURCE_ALONE, "A correction to a graph with a DeltaChannel")
    return source.id


def check_stateful_subgraphs(tree: ThreadTree, source: Outline, *, corrects: bool) -> None:
    """Refuse a fork whose first step would resume a subgraph's last call, and drop its input."""
    if compat.release() >= _REENTERS_SUBGRAPHS or source.namespace:
        return
    remembering = {c.namespace for c in tree.calls_before(source) if ":" not in c.namespace}
    calls = (c for c in tree.in_subgraphs if c.namespace in remembering)
    callers = {source.id}
    if remembering and corrects and source.metadata.get("source") == "input":
        # The correction takes the place of the input's step.
        callers = {c.id for c in tree.reader.newer(source, 0) if c.parent == source.id}
    if any(call.metadata.get("parents", {}).get("") in callers for call in calls):
        raise UsageError(
            "A fork just before the call of a subgraph that has checkpointer=True needs "
            f"langgraph {_dotted(_REENTERS_SUBGRAPHS)} or later. Upgrade, or fork at the end of "
            "the run before and send the input again."
        )


def _dotted(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))


def _needs(release: tuple[int, ...], what: str) -> UsageError:
    needed, installed = _dotted(release), _dotted(compat.release())
    return UsageError(
        f"{what} needs langgraph {needed} or later to stay in its thread, and this is {installed}. "
        "Give a thread_id for the fork, or upgrade."
    )
