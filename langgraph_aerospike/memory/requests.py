"""Checks on what callers pass in. Each turns it into what `Memories` takes, or says why not."""

import math
import sys
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, cast

from langgraph.store.base import (
    GetOp,
    InvalidNamespaceError,
    ListNamespacesOp,
    PutOp,
    SearchOp,
    TTLConfig,
)

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.memory import values
from langgraph_aerospike.memory.embedder import Embedder, checked_paths
from langgraph_aerospike.memory.filters import compile_filter
from langgraph_aerospike.memory.model import (
    SECOND,
    Labels,
    MemoryGet,
    MemoryRequest,
    MemorySearch,
    MemoryWrite,
    NamespaceSearch,
)
from langgraph_aerospike.options import LONGEST_ID, whole_number
from langgraph_aerospike.storage import to_bytes

_TTL_SETTINGS = {"default_ttl", "refresh_on_read", "omit_expired", "sweep_interval_minutes"}
_LONGEST_TTL_MINUTES = 1000 * 365 * 24 * 60


def ttl_config(option: object) -> TTLConfig | None:
    if option is None:
        return None
    given = {"default_ttl": option} if isinstance(option, timedelta) else option
    if not isinstance(given, Mapping) or given.keys() - _TTL_SETTINGS:
        raise UsageError(
            f"ttl={option!r} is not understood. Give a timedelta, or "
            '{"default_ttl": minutes, "refresh_on_read": bool}.'
        )
    if not isinstance(given.get("refresh_on_read", True), bool):
        raise UsageError("refresh_on_read takes True or False.")
    checked_ttl(given.get("default_ttl"))
    config = {k: v / timedelta(minutes=1) if type(v) is timedelta else v for k, v in given.items()}
    return cast(TTLConfig, config)


def checked_ttl(given: object) -> int:
    """Return microseconds, or zero for never."""
    if given is None:
        return 0
    minutes = given / timedelta(minutes=1) if isinstance(given, timedelta) else given
    if (
        isinstance(minutes, bool)
        or not isinstance(minutes, int | float)
        or not 0 < minutes <= _LONGEST_TTL_MINUTES
    ):
        raise UsageError(
            f"A ttl must be minutes or a timedelta, above 0 and at most 1,000 years, not "
            f"{given!r}. None keeps a memory for good."
        )
    return math.ceil(minutes * 60 * SECOND)


def labels(given: object) -> Labels:
    if not isinstance(given, (tuple, list)):
        raise InvalidNamespaceError(
            f'A namespace is a tuple of labels, such as ("users", "c100") or ("users",), '
            f"not {given!r}."
        )
    for label in given:
        if not isinstance(label, str) or not label or "." in label or "\0" in label:
            raise InvalidNamespaceError(
                f"Invalid namespace label {label!r} in {given!r}. Labels must be strings. "
                "They cannot be empty, and cannot contain periods or NUL bytes."
            )
    if sum(map(len, given)) > LONGEST_ID // 4:
        raise InvalidNamespaceError("The namespace is over 16,384 characters. Use a hash of it.")
    return tuple(map(str.__str__, given))


def checked(op: object, embedder: Embedder | None, max_value_size: int) -> MemoryRequest:
    if isinstance(op, GetOp):
        return MemoryGet(labels(op.namespace), _key(op.key), op.refresh_ttl)
    if isinstance(op, PutOp):
        # As in LangGraph's `put`. A memory that an import brought there can still be deleted.
        if op.value is not None and labels(op.namespace)[:1] in ((), ("langgraph",)):
            raise InvalidNamespaceError(
                f"Cannot put a memory in {op.namespace!r}. A namespace cannot be empty, and its "
                'root label cannot be "langgraph". Begin it with another, as in ("users", "c100").'
            )
        return checked_write(op, embedder, max_value_size)
    if isinstance(op, SearchOp):
        if not isinstance(op.query, str | None):
            raise UsageError(f"query takes text, not a {type(op.query).__name__}.")
        return MemorySearch(
            labels(op.namespace_prefix),
            compile_filter(op.filter),
            whole_number("limit", op.limit, 0, sys.maxsize),
            whole_number("offset", op.offset, 0),
            op.refresh_ttl,
            op.query or "",
        )
    if isinstance(op, ListNamespacesOp):
        return _namespace_search(op)
    raise UsageError(f"batch takes GetOp, PutOp, SearchOp and ListNamespacesOp, not {op!r:.60}.")


def checked_write(op: PutOp, embedder: Embedder | None, max_value_size: int) -> MemoryWrite:
    namespace, key = labels(op.namespace), _key(op.key)
    if op.value is None:
        return MemoryWrite(namespace, key, None)
    if not isinstance(op.value, Mapping):
        raise UsageError(
            f'A value is a dict, such as {{"text": "..."}}, not a {type(op.value).__name__}.'
        )
    value = values.plain(op.value, "value")
    data = values.encode(value)
    if len(data) > max_value_size:
        raise UsageError(
            f"The value of {op.key!r} takes {len(data):,} bytes, over the limit of "
            f"{max_value_size:,}. Nothing was saved. Split it, or raise max_value_size."
        )
    paths = None if op.index is None else checked_paths("index", op.index or [])
    texts = embedder.texts_of(value, paths) if embedder else ()
    return MemoryWrite(namespace, key, data, checked_ttl(op.ttl), texts)


def _key(given: Any) -> bytes:
    # `put` and `get` call `str` too.
    key = to_bytes(given if isinstance(given, str) else str(given))
    if len(key) > LONGEST_ID:
        raise UsageError("The key is over the limit of 64 KiB. Use a hash of it.")
    return key


def _namespace_search(op: ListNamespacesOp) -> NamespaceSearch:
    patterns: dict[str, list[Labels]] = {"prefix": [], "suffix": []}
    for kind, path in op.match_conditions or ():
        if kind not in patterns:
            raise UsageError(f'match_type takes "prefix" or "suffix", not {kind!r}.')
        # `("users")` lacks its comma, and can mean only one label.
        patterns[kind].append(labels((path,) if isinstance(path, str) else path))
    return NamespaceSearch(
        patterns["prefix"],
        patterns["suffix"],
        None if op.max_depth is None else whole_number("max_depth", op.max_depth, 0),
        whole_number("limit", op.limit, 0, sys.maxsize),
        whole_number("offset", op.offset, 0),
    )
