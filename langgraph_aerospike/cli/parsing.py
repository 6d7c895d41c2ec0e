"""What people type: dates, `key=value` pairs, and the name of a graph."""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.timetravel import typed
from langgraph_aerospike.timetravel.typed import moment

__all__ = ["assignments", "filters", "graph_named", "moment", "object_named"]

T = TypeVar("T")


def assignments(pairs: Sequence[str] | None) -> dict[str, Any]:
    return _read(typed.assignments, pairs)


def filters(pairs: Sequence[str] | None) -> list[dict[str, Any]]:
    return _read(typed.filters, pairs)


def _read(parse: Callable[[Sequence[str] | None], T], pairs: Sequence[str] | None) -> T:
    try:
        return parse(pairs)
    except UsageError:
        raise
    except (RecursionError, ValueError):
        raise UsageError(
            "A value has too many brackets or digits to be read as JSON. Shorten it or, "
            """if it is text, put it in double quotes: 'key="text"'."""
        ) from None


def object_named(option: str, name: str, example: str) -> Any:
    """Import `module:name` or `path/to/file.py:name`."""
    location, _, attribute = name.rpartition(":")
    if not (location and attribute):
        raise UsageError(f"{option} takes module:name, such as {example}, not {name!r}.")
    folder, module = os.path.split(location.removesuffix(".py"))
    sys.path.insert(0, folder or os.getcwd())
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise UsageError(
            f"Cannot load {option} {name}: {type(error).__name__}: {error}. "
            "Run this from the application's folder, in its environment."
        ) from error


def graph_named(name: str) -> Any:
    """Import a graph, compiled or not."""
    graph = object_named("--graph", name, "app.agent:graph")
    if isinstance(graph, StateGraph):
        return graph.compile()
    if not isinstance(graph, Pregel):
        raise UsageError(
            f"--graph {name} is a {type(graph).__name__}. Name a graph or its builder."
        )
    return graph
