"""Keeping a conversation from changing hands when it is copied into a thread that has no history.

Such a thread keeps what `update_thread` gave it. Only the application knows which of those keys
names the owner, so any but the title may.
"""

from collections.abc import Mapping
from typing import Any

import ormsgpack

from langgraph_aerospike.checkpoints import catalog
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.errors import ConflictError
from langgraph_aerospike.storage.keys import to_text
from langgraph_aerospike.storage.snapshot import Snapshot


def check(target: Snapshot, codec: Codec, arriving: Mapping[str, Any]) -> None:
    """Refuse a conversation whose metadata contradicts what the target was given."""
    fixed = catalog.fixed_metadata(target, codec) or {}
    shared = (fixed.keys() & arriving.keys()) - {"title"}
    if keys := sorted(k for k in shared if _contradicts(fixed[k], arriving[k])):
        raise ConflictError(
            f"Thread {to_text(target.header.thread_id)!r} has another {', '.join(keys)} than this "
            "conversation, so it may be someone else's. Nothing was changed. Choose another id, "
            "or delete that thread first. To hand a copy over, call update_thread afterwards."
        )


def _contradicts(given: Any, arriving: Any) -> bool:
    if isinstance(given, ormsgpack.Ext) and isinstance(arriving, ormsgpack.Ext):
        # An import leaves objects as their bytes, and those equal nothing.
        return ormsgpack.packb(given) != ormsgpack.packb(arriving)
    return given is not None and given != arriving
