"""Loading what an option names in the application: its graph, its serde, its index."""

import importlib
import os
import sys
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import IndexConfig

from langgraph_aerospike.errors import UsageError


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


def serde_of(graph: Any) -> Any:
    return getattr(getattr(graph, "checkpointer", None), "serde", None) or JsonPlusSerializer()


def index_named(name: str) -> IndexConfig:
    found = object_named("--index", name, "app.memory:store")
    if not (index := index_of(found)):
        raise UsageError(f"--index {name} is neither a store with an index, nor an index dict.")
    return index


def index_of(store: Any) -> IndexConfig | None:
    """Return what it takes to embed a query, from a store or from its index dict."""
    if not isinstance(index := getattr(store, "index_config", store), dict):
        return None
    return {"dims": index.get("dims", 0), "embed": index.get("embed", "")}
