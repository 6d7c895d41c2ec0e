"""What a graph's code can call, as far as that can be seen without running it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.constants import START
from langgraph.pregel import Pregel

from langgraph_aerospike.compat import HANDLER_OF
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.runs import for_tools, is_prebuilt, is_subgraph, is_tool_node, step_names
from langgraph_aerospike.timetravel.replay.recording import RecordedStep

_DEPTH = 6
_MOST_ITEMS = 200
_MOST_REMEMBERED = 1024
_LIBRARIES = ("langchain_core", "langgraph.")
_EMPTY_CELL = CellType()
_PARTS = ("func", "afunc", "coroutine", "bound", "steps", "tools_by_name", "__wrapped__")

_redirecting: dict[int, tuple[Any, bool]] = {}
"""By the id of a body, which is kept so that no other gets that id. Bodies have no hash."""


class Reach:
    """The names of a graph's steps at any depth, with what has to run for each to be called."""

    def __init__(self, graph: Any) -> None:
        self._callers: defaultdict[str, list[tuple[str, ...]]] = defaultdict(list)
        self._seen: set[tuple[int, tuple[str, ...]]] = set()
        self.prebuilt: set[str] = set()
        """The model nodes of prebuilt agents, and the hooks of LangChain's middleware."""
        self.containers: set[str] = set()
        """The `ToolNode`s and subgraphs, which only call other steps."""
        self.tools: dict[str, list[BaseTool]] = {}
        self._add(graph, ())

    @property
    def names(self) -> list[str]:
        return sorted(
            name
            for name in self._callers
            if name and name != START and not name.startswith(HANDLER_OF)
        )

    def add_recorded(self, steps: Iterable[RecordedStep], callers: tuple[str, ...] = ()) -> None:
        """Add the steps inside subgraphs and tools that only a run has shown."""
        for task in (task for step in steps for task in step.tasks):
            is_open = task.node and (is_subgraph(task.node.bound) or is_tool_node(task.node.bound))
            inside = callers if is_open or not task.node else (*callers, task.name)
            if not task.step.graph:
                self._callers[task.name].append(callers)
            for call in task.calls if not task.node or not is_open else ():
                self._callers[call.name].append(inside)
            for inner in task.subgraphs:
                self.add_recorded(inner, (*inside, *(call.name for call in task.calls[:1])))

    def lacking(self, name: str, live: Collection[str]) -> list[str] | None:
        """Return what else has to be live for a step to be called, or `None` if there is none."""
        places = self._callers.get(name, ())
        return min(([c for c in cs if c not in live] for cs in places), key=len, default=None)

    def require(self, live: Collection[str]) -> None:
        """Raise for a name that would be ignored, so that nothing would be tested."""
        for name in sorted(live):
            if (lacking := self.lacking(name, live)) is None:
                raise UsageError(
                    f"The graph has no node, @task or tool {name!r} to be live. Nothing was run. "
                    f"It has {', '.join(get_close_matches(name, self.names) or self.names)}."
                )
            if lacking:
                raise UsageError(
                    f"{name!r} is only called inside {lacking[0]!r}, which would not run. Nothing "
                    "was run. Name that as live too."
                )

    def _add(self, found: Any, callers: tuple[str, ...]) -> None:
        if (id(found), callers) in self._seen or len(callers) > _DEPTH:
            return
        self._seen.add((id(found), callers))
        if isinstance(found, Pregel):
            for name, node in found.nodes.items():
                self._add_step(name, node.bound, callers)
        else:
            self._add_step(_name_of(found), found, callers)

    def _add_step(self, name: str, body: Any, callers: tuple[str, ...]) -> None:
        self._callers[name].append(callers)
        if isinstance(body, BaseTool):
            self.tools.setdefault(name, []).append(body)
        if is_prebuilt(body):
            self.prebuilt.add(name)
            return
        if is_container := is_subgraph(body) or is_tool_node(body):
            self.containers.add(name)
        inside = callers if is_container else (*callers, name)
        for found in [body] if isinstance(body, Pregel) else _referenced(body):
            if isinstance(found, Pregel) or (found is not body and _name_of(found)):
                self._add(found, inside)


def harmless_steps(graph: Any) -> list[str]:
    """Return the steps that a guard takes for repeatable, and that can be live by themselves."""
    reach, declared = Reach(graph), for_tools(graph).guard_options.repeatable
    names = reach.names if declared is True else [*reach.prebuilt, *(declared or ())]
    return sorted(name for name in {*names} if reach.lacking(name, names) == [])


def live_names(given: Any) -> frozenset[str]:
    return step_names("live", given or ())


def is_async_only(graph: Any) -> bool:
    """Whether one of its nodes, routers or tools can only be awaited."""
    bodies = [node.bound for node in graph.nodes.values()]
    bodies += [tool for body in bodies for tool in getattr(body, "tools_by_name", {}).values()]
    routers = getattr(getattr(graph, "builder", None), "branches", {}).values()
    bodies += [router.path for named in routers for router in named.values()]
    return any(
        is_async_only(body) if isinstance(body, Pregel) else getattr(body, "func", True) is None
        for body in bodies
    )


def may_redirect(body: Any) -> bool:
    """Whether a node's code, or that of a helper or a tool, has a `goto` or makes a `Send`."""
    if (known := _redirecting.get(id(body))) is None:
        known = _redirecting[id(body)] = (body, mentions(body, {"goto", "Send"}))
        if len(_redirecting) > _MOST_REMEMBERED:
            del _redirecting[next(iter(_redirecting))]
    return known[1]


def mentions(body: Any, words: set[str], depth: int = _DEPTH) -> bool:
    if isinstance(body, Pregel):
        # Only a `Command` to the parent leaves a subgraph.
        return any(mentions(node.bound, {"PARENT"}, depth - 1) for node in body.nodes.values())
    for found in _referenced(body) if depth else ():
        is_library = str(getattr(found, "__module__", "")).startswith(_LIBRARIES)
        if isinstance(found, FunctionType) and not is_library and words & _words(found.__code__):
            return True
        if (isinstance(found, Pregel) or _name_of(found)) and mentions(found, words, depth - 1):
            return True
    return False


def _name_of(found: Any) -> str:
    """Return the name of a tool or a `@task`. Anything else has none."""
    if isinstance(found, BaseTool):
        return found.name
    return str(found.__name__) if type(found).__name__ == "_TaskFunction" else ""


def _referenced(body: Any) -> Iterator[Any]:
    """Yield what some code refers to, and what its helpers do. Other steps are not entered."""
    level, seen = [body], {id(body): body}
    for _ in range(_DEPTH):
        found = [part for one in level for part in _parts_of(one) if id(part) not in seen]
        seen.update((id(part), part) for part in found)
        yield from found
        level = [part for part in found if not (isinstance(part, Pregel) or _name_of(part))]


def _parts_of(one: Any) -> list[Any]:
    if isinstance(one, dict | list | tuple):
        return [*(one.values() if isinstance(one, dict) else one)][:_MOST_ITEMS]
    if isinstance(one, MethodType):
        owner = one.__self__
        members = {**vars(type(owner)), **getattr(owner, "__dict__", {})}
        named = _words(one.__code__) if isinstance(one.__func__, FunctionType) else ()
        return [one.__func__, *(members[name] for name in named if name in members)]
    if isinstance(one, FunctionType):
        cells = [cell for cell in one.__closure__ or () if cell != _EMPTY_CELL]
        is_library = str(one.__module__).startswith(_LIBRARIES)
        names = () if is_library else _words(one.__code__) & one.__globals__.keys()
        return [*(cell.cell_contents for cell in cells), *map(one.__globals__.get, names)]
    if isinstance(one, partial):
        return [one.func, *one.args, *one.keywords.values()]
    is_wrapper = isinstance(one, Runnable) or _name_of(one)
    return [getattr(one, name, None) for name in _PARTS] if is_wrapper else []


def _words(code: CodeType) -> set[str]:
    """Return the names and the keywords that it uses, also in functions within it."""
    words = {*code.co_names}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            words |= _words(constant)
        elif isinstance(constant, tuple | str):
            words.update(map(str, constant) if isinstance(constant, tuple) else [constant])
    return words
