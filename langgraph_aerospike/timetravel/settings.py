"""What an application gave its runs, for a tool that runs the thread in its place."""

from typing import Any

from langgraph_aerospike.checkpoints import Outline, settings_in
from langgraph_aerospike.credentials import masked
from langgraph_aerospike.timetravel.tree import ThreadTree


def last_settings(tree: ThreadTree, head: Outline) -> dict[str, Any]:
    """Return the `configurable` of the last run, as far as LangGraph copied it into metadata."""
    return settings_in(checkpoint.metadata for checkpoint in tree.lineage(head))


def settings_to_hand_on(tree: ThreadTree, checkpoint: Outline) -> dict[str, Any]:
    """Return the settings of the run that made a checkpoint, for a config that may be printed."""
    # A subgraph's metadata also describes the task that called it.
    caller = (checkpoint.metadata.get("parents") or {}).get("") if checkpoint.namespace else None
    root = tree.get("", caller) if caller else checkpoint
    settings = last_settings(tree, root) if root else {}
    return {key: value for key, value in masked(settings).items() if value == settings[key]}
