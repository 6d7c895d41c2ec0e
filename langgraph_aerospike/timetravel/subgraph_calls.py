"""Telling one call of a subgraph from those beside it, without reading all of its steps."""

from typing import Any, NamedTuple

from langgraph_aerospike.checkpoints import Outline
from langgraph_aerospike.timetravel.chat.messages import MAIN_CHANNEL, MessageParts, as_message
from langgraph_aerospike.timetravel.failures import failures_at
from langgraph_aerospike.timetravel.frames import Frames, node_path


class SubgraphCall(NamedTuple):
    """One call of a subgraph or a subagent."""

    node: str
    agent: str | None
    request: str
    """The last that it was told."""
    has_failure: bool
    """Whether a node or a tool failed in it, at any depth."""


def described(frames: Frames, last: Outline) -> SubgraphCall:
    inside = (c for c in frames.tree.in_subgraphs if c.namespace.startswith(f"{last.namespace}|"))
    deeper = {
        c.namespace: c for c in reversed([*inside]) if last.namespace in c.metadata["parents"]
    }
    said, has_failure = _outcome(frames, last)
    return SubgraphCall(
        node_path(last.namespace).rpartition("|")[2],
        last.metadata.get("lc_agent_name"),
        next((message.words for message in reversed(said) if message.role == "human"), ""),
        has_failure or any(_outcome(frames, call)[1] for call in deeper.values()),
    )


def _outcome(frames: Frames, last: Outline) -> tuple[list[MessageParts], bool]:
    frame = frames.at(last)
    is_unknown = MAIN_CHANNEL in frame.unknown
    lists: Any = (
        frames.past_writes(last, MAIN_CHANNEL) if is_unknown else [frame.channels.get(MAIN_CHANNEL)]
    )
    items = (item for some in lists for item in (some if type(some) is list else [some]))
    said = [*filter(None, map(as_message, items))]
    # A subgraph that shares its caller's messages also has the failures of earlier turns.
    turn = max((n for n, message in enumerate(said) if message.role == "human"), default=0)
    return said, bool(failures_at(frame)) or any(message.has_failed for message in said[turn:])
