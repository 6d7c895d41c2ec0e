"""What a thread record says about its thread, so that finding threads loads no state."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import INTERRUPT

from langgraph_aerospike.storage.chunks import LARGEST_REPEATED_INLINE
from langgraph_aerospike.storage.codec import Codec
from langgraph_aerospike.storage.format import Task
from langgraph_aerospike.storage.layout import to_bytes
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction

PER_STEP_KEYS = frozenset({"source", "step", "parents", "counters_since_delta_snapshot", "writes"})
"""Metadata that describes one checkpoint, and so is not the thread's."""

# Tags are what the index on threads holds: these flags, and hashes of metadata.
WAITING = -1
NOT_ALL_TAGGED = -2
HALF_DELETED = -3

_MOST_TAGS = 100
CONTROL_CHANNELS = {*WRITES_IDX_MAP, "__error_source_node__"}


def tag_of(key: object, value: object) -> int | None:
    """Hash a text or a number so that equal ones, such as 1 and 1.0, get one tag."""
    if isinstance(value, str):
        text = "s" + value
    elif isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        text = f"i{int(value):x}"
    elif isinstance(value, float):
        text = "f" + value.hex()
    else:
        return None
    return int.from_bytes(sha256(to_bytes(f"{len(str(key))}:{key}" + text)).digest()[:8]) >> 1


def merge_metadata(
    txn: Transaction, codec: Codec, metadata: Mapping[str, Any], *, newest: bool
) -> None:
    """Keys stay once given: an update that omits `user_id` must not hide the thread."""
    if changes_metadata(txn.view, codec, metadata):
        new = {key: value for key, value in metadata.items() if key not in PER_STEP_KEYS}
        old = _metadata_of(txn.view, codec)
        set_metadata(txn, codec, {**old, **new} if newest else {**new, **old})


def changes_metadata(thread: Snapshot, codec: Codec, metadata: Mapping[str, Any]) -> bool:
    if PER_STEP_KEYS.issuperset(metadata):
        return False
    old = _metadata_of(thread, codec)
    return not all(
        key in PER_STEP_KEYS or (isinstance(value, (str, int, float)) and old.get(key) == value)
        for key, value in metadata.items()
    )


def _metadata_of(thread: Snapshot, codec: Codec) -> Any:
    return codec.load(thread.parts, thread.state.metadata) if thread.state.metadata else {}


def set_metadata(txn: Transaction, codec: Codec, metadata: Mapping[str, Any]) -> None:
    own = {key: value for key, value in metadata.items() if key not in PER_STEP_KEYS}
    stored = txn.add(codec.dump(own, "metadata"), LARGEST_REPEATED_INLINE) if own else None
    txn.state.metadata = stored
    tags = [tag for key, value in own.items() if (tag := tag_of(key, value)) is not None]
    flags = [tag for tag in txn.tags if tag in (WAITING, HALF_DELETED)]
    txn.tags = flags + tags[:_MOST_TAGS] + ([NOT_ALL_TAGGED] if len(tags) > _MOST_TAGS else [])


def flag_waiting(txn: Transaction) -> None:
    if txn.state.waiting != (WAITING in txn.tags):
        others = [tag for tag in txn.tags if tag != WAITING]
        txn.tags = [WAITING, *others] if txn.state.waiting else others


def has_open_interrupt(tasks: Iterable[Task]) -> bool:
    """LangGraph's rule: a task that asked is waiting until it has written some output."""
    channels = ({write.channel for write in task.writes} for task in tasks)
    return any(INTERRUPT in written and written <= CONTROL_CHANNELS for written in channels)
