"""What people type: dates, `key=value` pairs, and the name of a graph."""

import importlib
import os
import sys
from typing import Any

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.timetravel.typed import assignments, filters, moment

__all__ = ["assignments", "filters", "graph_named", "moment", "object_named"]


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
