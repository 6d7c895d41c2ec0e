"""Deciding what is due after a correction.

`update_state` acts as one node, and schedules only what that node's edges lead to. Left alone it
forgets a `Command(goto=...)` and parallel branches, starts deferred nodes early, or guesses an
earlier node and runs finished work again. So a fork starts from what was due, and changes only
what the node's routers now decide differently. A checkpoint does not say which routes were a
router's, so the routers are also run once on the uncorrected state.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from langgraph.constants import END, START
from langgraph.types import Command, Send

from langgraph_aerospike import schedules
from langgraph_aerospike.compat import JOIN, TRIGGER
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.schedules import Route
from langgraph_aerospike.timetravel.differences import changes
from langgraph_aerospike.timetravel.frames import Frame


@dataclass
class Unchanged:
    """No correction: just what was due."""

    source: Frame

    def schedule(self, updated: dict[str, Any]) -> dict[str, Any]:
        return {c: value for c, value in self.source.stored.items() if schedules.is_schedule(c)}


@dataclass
class StandIn:
    """A correction that takes the place of a node that is due. The others stay due."""

    graph: Any
    source: Frame
    node: str

    def schedule(self, updated: dict[str, Any]) -> dict[str, Any]:
        """Return what is to be due, given the channels that `update_state` has made."""
        others = [r for r in schedules.routes_in(self.source.stored) if _target(r) != self.node]
        joins = {name: self._arrived(name) for name in updated if name.startswith(JOIN)}
        return schedules.schedule_of(self.graph, others + schedules.routes_in(updated), joins)

    def _arrived(self, join: str) -> set[str]:
        stored = self.source.stored.get(join, ())
        is_own = join in self.graph.nodes[self.node].triggers
        earlier = schedules.still_waiting(join, stored) if is_own else schedules.arrived(stored)
        return {*earlier, *({self.node} & self.graph.channels[join].names)}


@dataclass
class Amendment:
    """A correction to what a node of the last step returned."""

    graph: Any
    source: Frame
    node: str
    parent: Frame | None
    """The checkpoint before that step, if it is stored."""
    is_named: bool
    uncorrected: list[Route] | None = None
    """Where the node's edges lead without the correction. `None` if a router fails on that."""

    @property
    def has_routers(self) -> bool:
        return bool(self.graph.builder.branches.get(self.node))

    def schedule(self, updated: dict[str, Any]) -> dict[str, Any]:
        """Return what is to be due, given the channels that `update_state` has made."""
        stored = self.source.stored
        due, decided = schedules.routes_in(stored), schedules.routes_in(updated)
        if schedules.missing_nodes(self.graph, self.source.saved.checkpoint):
            return self._with_renamed_nodes(due, decided)
        routes = self._rerouted(due, decided) if self.has_routers else due
        # The caller may have named a node that did not run last, to go on from there.
        unfollowed = sorted(self._edges() - {END, *map(_kind, routes)})
        if self.is_named and not self.parent and unfollowed:
            routes = [*routes, *unfollowed]
        if routes is due:
            return Unchanged(self.source).schedule(updated)
        joins = {name: value for name, value in stored.items() if name.startswith(JOIN)}
        return schedules.schedule_of(self.graph, routes, joins)

    def _with_renamed_nodes(self, due: list[Route], decided: list[Route]) -> dict[str, Any]:
        """Put where the last step's edges lead now in the place of nodes that the graph lacks."""
        graph, ran = self.graph, self.parent.next if self.parent else ()
        known = [route for route in due if _target(route) in graph.nodes]
        routes = self._rerouted(known, decided) if self.has_routers else known
        edges = sorted(end for start, end in graph.builder.edges if start in ran and end != END)
        for candidates in (decided, edges):
            routes = [*routes, *(r for r in candidates if _kind(r) not in map(_kind, routes))]
        stored = {c: value for c, value in self.source.stored.items() if c.startswith(JOIN)}
        # A join's name is its sources and then its target.
        orphans = {c.rpartition(":")[0]: v for c, v in stored.items() if c not in graph.channels}
        adopted = {
            name: orphans[sources]
            for name in graph.channels
            if name not in stored and (sources := name.rpartition(":")[0]) in orphans
        }
        if not (self.is_named or adopted or {*map(_kind, routes)} - {*map(_kind, known)}):
            require_known_nodes(graph, self.source)
        return schedules.schedule_of(graph, routes, stored | adopted)

    def _rerouted(self, due: list[Route], decided: list[Route]) -> list[Route]:
        before = self.uncorrected
        repeats = before is not None and not Counter(map(_kind, before)) - Counter(map(_kind, due))
        ran_alone = self.parent is not None and self.parent.next == (self.node,)
        # Beside other nodes, a router saw a state without their writes, and may have chosen
        # differently for that reason alone.
        if _alike(before, decided) and (repeats or not ran_alone):
            return due
        if before is None or not repeats:
            before = self._former_choice(due, ran_alone=ran_alone)
        return self._without(due, before) + decided

    def _former_choice(self, due: list[Route], *, ran_alone: bool) -> list[Route]:
        """Tell what the routers chose, where they do not choose the same again."""
        routers = self.graph.builder.branches[self.node].values()
        reachable = _conditional(self.graph.builder, self.node)
        ran = self.parent.next if self.parent else (self.node,)
        edges = {end for node in ran for end in _static(self.graph.builder, node)}
        chosen = [r for r in due if _target(r) in reachable and _kind(r) not in edges]
        has_maps = all(router.ends for router in routers)
        is_single = len({*map(_kind, chosen)}) == 1
        # Any two of these leave little room for a `goto` or for another node's choice.
        if not chosen or has_maps + ran_alone + is_single >= 2:
            return chosen
        raise UsageError(
            f"It is not clear which of {', '.join(sorted({*map(_target, chosen)}))} the router "
            f"of {self.node!r} chose, because it does not choose the same again. Say what else is "
            "to run: pass Command(update=..., goto=[...]) as the values."
        )

    def _without(self, due: list[Route], chosen: list[Route]) -> list[Route]:
        """Take back the routers' choice, except where something else led to the same node."""
        runs = self.parent.next.count(self.node) if self.parent else 1
        left = list(due)
        for route in chosen * runs:
            if isinstance(route, Send):
                alike = [at for at, other in enumerate(left) if _kind(other) == _kind(route)]
                equal = [at for at in alike if _alike([left[at]], [route])]
                # A node's own `goto` is written before its routers' choice.
                if alike:
                    del left[(equal or alike)[-1]]
            elif route in left and self._causes(route) <= runs:
                left.remove(route)
        return left

    def _causes(self, node: str) -> int:
        if self.parent is None:
            return 1
        waited = schedules.is_deferred(self.parent.stored.get(TRIGGER + node))
        return len(self.parent.written_to(TRIGGER + node)) + waited

    def _edges(self) -> set[str]:
        return {end for start, end in self.graph.builder.edges if start == self.node}


Plan = Unchanged | StandIn | Amendment


def plan(
    graph: Any, frame: Frame, ancestors: Iterator[Frame], values: Any, as_node: str | None
) -> tuple[str, Plan | None]:
    """Return the node to act as at a frame, and how to go on from there.

    `None` leaves that to LangGraph, because the caller has said where to go.
    """
    builder = getattr(graph, "builder", None)
    redirects = isinstance(values, Command) and bool(values.goto)
    if builder is None:
        if not as_node:
            raise UsageError("Only a StateGraph's state can be corrected without naming as_node.")
        return as_node, None
    if frame.next == (START,):
        return as_node or START, None
    if as_node in frame.next:
        require_known_nodes(graph, frame)
        return as_node, StandIn(graph, frame, as_node)
    parent = _before_last_step(frame, ancestors)
    ran = set(parent.next) if parent else None
    if not (as_node or ran or redirects):
        require_known_nodes(graph, frame)
    node = as_node or _choose(builder, ran or _predecessors(builder, frame))
    if redirects or node not in (ran or graph.nodes):
        return node, None
    return node, Amendment(graph, frame, node, parent, is_named=as_node is not None)


def require_known_nodes(graph: Any, frame: Frame) -> None:
    """Refuse to go on without a node that was due, as LangGraph would without a word."""
    if missing := schedules.missing_nodes(graph, frame.saved.checkpoint):
        raise UsageError(
            f"The thread was to go on with {', '.join(missing)}, which this graph does not have. "
            "Nothing was changed. If a node was renamed, fork with the node before it as as_node: "
            "that follows the graph's present edges."
        )


def _target(route: Route) -> str:
    return route if isinstance(route, str) else route.node


def _kind(route: Route) -> str | tuple[str]:
    """A `Send`'s argument need not survive storage exactly, so only its node is compared."""
    return route if isinstance(route, str) else (route.node,)


def _alike(left: list[Route] | None, right: list[Route]) -> bool:
    def data(routes: list[Route]) -> list[Any]:
        return [r if isinstance(r, str) else [r.node, r.arg] for r in routes]

    return left is not None and next(changes(data(left), data(right)), None) is None


def _before_last_step(frame: Frame, ancestors: Iterator[Frame]) -> Frame | None:
    """Return the checkpoint at which the last step began, if it is stored."""
    for parent in ancestors:
        source = frame.saved.metadata.get("source")
        steps = frame.saved.metadata.get("step", 0) - parent.saved.metadata.get("step", 0)
        # A copy of a checkpoint hangs under the original's parent, one step later.
        if (source, steps) in (("loop", 1), ("fork", 2)):
            return parent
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
