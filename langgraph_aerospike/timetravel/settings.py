"""What an application gave its runs, for a tool that runs the thread in its place."""

from typing import Any

from langgraph_aerospike.checkpoints import PER_STEP_KEYS, Outline
from langgraph_aerospike.credentials import masked
from langgraph_aerospike.timetravel.tree import ThreadTree

# Older releases of LangGraph also copied the ids of where a run began.
_NOT_SETTINGS = PER_STEP_KEYS | {"run_id", "thread_id", "checkpoint_id", "checkpoint_ns"}


def is_langchains(key: object) -> bool:
    """Whether a key of metadata is one that LangChain adds for its tracing."""
    return str(key).startswith(("ls_", "lc_"))


def last_settings(tree: ThreadTree, head: Outline) -> dict[str, Any]:
    """Return the `configurable` of the last run, as far as LangGraph copied it into metadata."""
    of_runs = (c for c in tree.lineage(head) if c.metadata.get("source") in ("input", "loop"))
    return {
        key: value
        for key, value in next(of_runs, head).metadata.items()
        if isinstance(value, str | int | float) and not (key in _NOT_SETTINGS or is_langchains(key))
    }


def settings_to_hand_on(tree: ThreadTree, checkpoint: Outline) -> dict[str, Any]:
    """Return the settings of the run that made a checkpoint, for a config that may be printed."""
    # A subgraph's metadata also describes the task that called it.
    caller = (checkpoint.metadata.get("parents") or {}).get("") if checkpoint.namespace else None
    root = tree.get("", caller) if caller else checkpoint
    settings = last_settings(tree, root) if root else {}
    return {key: value for key, value in masked(settings).items() if value == settings[key]}
