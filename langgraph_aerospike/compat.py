"""Every name of LangGraph's that is private, or that differs between its releases."""

from contextlib import AbstractContextManager
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, TranscriptConflictError
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
from langgraph.checkpoint.serde.types import _Transcript as LoadedTranscript
from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite

__all__ = [
    "DeltaSnapshot",
    "LoadedTranscript",
    "TranscriptConflictError",
    "TranscriptEntry",
    "TranscriptRef",
    "TranscriptWrite",
]

DELTA_COUNTERS = "counters_since_delta_snapshot"
"""The metadata key that names a checkpoint's DeltaChannels."""


CONTROL_CHANNELS = frozenset({*WRITES_IDX_MAP, "__error_source_node__"})
"""What a task writes when it stops without a result."""

NO_TASK = "00000000-0000-0000-0000-000000000000"
"""The task id of writes that come from a run's input."""

TRIGGER = "branch:to:"
"""Starts the name of the channel that makes a node run."""

JOIN = "join:"
"""Starts the name of a channel that waits for several nodes."""

PLUMBING = ("__start__", "__pregel_", "__previous__", "branch:", JOIN, "start:")
"""Starts the names of the channels that are not part of the state."""


def is_unmodified(serde: SerializerProtocol) -> bool:
    """Whether a serde is the stock one, with no method replaced and no hook for unpacking."""
    return (
        type(serde) is JsonPlusSerializer
        and vars(serde).keys().isdisjoint(("dumps_typed", "loads_typed"))
        and vars(serde).get("_custom_unpack_ext_hook") is False
    )


def serde_with_hook(hook: Any, *, pickle_fallback: bool) -> SerializerProtocol:
    """Return a stock serde that hands each stored object to `hook`, in place of building it."""
    return JsonPlusSerializer(pickle_fallback=pickle_fallback, __unpack_ext_hook__=hook)


def postgres_cursor(saver: Any) -> AbstractContextManager[Any]:
    cursor: AbstractContextManager[Any] = saver._cursor()
    return cursor


def stores_task_paths(sql_saver: Any) -> bool:
    return getattr(sql_saver, "_has_task_path", True)
