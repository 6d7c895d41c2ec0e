"""Checks on what callers pass in. Each turns it into what storage takes, or says why not."""

import math
import time
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    EXCLUDED_METADATA_KEYS,
    CheckpointMetadata,
    get_checkpoint_metadata,
)

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.storage.catalog import Search
from langgraph_aerospike.storage.format import NEVER
from langgraph_aerospike.storage.layout import to_bytes
from langgraph_aerospike.storage.listing import Query
from langgraph_aerospike.storage.saving import Address
from langgraph_aerospike.storage.summary import PER_STEP_KEYS

LONGEST_ID = 64 * 1024
_SHORT_ID = LONGEST_ID // 4
"""So many characters fit, however they are encoded."""
_NEVER_METADATA = frozenset({*EXCLUDED_METADATA_KEYS, "__pregel_durability", "__pregel_runtime"})
# Parts get up to twice the TTL, and the server's limit is ten years.
_LONGEST_TTL = 5 * 365 * 86_400

Id = str | int | UUID
Moment = datetime | timedelta
TtlOption = Mapping[str, Any] | timedelta | None


class Ttl(NamedTuple):
    seconds: int | None = None
    refresh_on_read: bool = False


def ttl_of(option: TtlOption) -> Ttl:
    if option is None:
        return Ttl()
    settings = {"default_ttl": option} if isinstance(option, timedelta) else option
    if not isinstance(settings, Mapping) or settings.keys() - {"default_ttl", "refresh_on_read"}:
        raise UsageError(
            f"ttl={option!r} is not understood. Give a timedelta, or "
            '{"default_ttl": minutes, "refresh_on_read": bool}.'
        )
    given, refresh = settings.get("default_ttl"), settings.get("refresh_on_read", False)
    if not isinstance(refresh, bool) or (refresh and given is None):
        raise UsageError("refresh_on_read takes True or False, and needs a default_ttl.")
    if given is None:
        return Ttl()
    seconds = given.total_seconds() if isinstance(given, timedelta) else math.nan
    if isinstance(given, int | float) and not isinstance(given, bool):
        seconds = round(given * 60, 6)
    if not 1 <= seconds <= _LONGEST_TTL:
        raise UsageError(
            f"default_ttl={given!r} must be minutes or a timedelta, from one second to five "
            "years. Leave ttl out to keep threads for good."
        )
    return Ttl(math.ceil(seconds), refresh)


def whole_number(name: str, value: object, least: int, most: int = NEVER) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        bounds = f"at least {least:,}" if most == NEVER else f"from {least:,} to {most:,}"
        raise UsageError(f"{name} must be a whole number, {bounds}, not {value!r}.")
    return value


def optional_id(name: str, value: object) -> str:
    """Return an id as text, or empty if there is none."""
    if type(value) is not str:
        if value is None:
            return ""
        if isinstance(value, bool) or not isinstance(value, Id):
            raise UsageError(f"{name} must be a string, int or UUID, not a {type(value).__name__}.")
        value = str(value)
    if len(value) > _SHORT_ID and len(to_bytes(value)) > LONGEST_ID:
        raise UsageError(f"{name} is over the limit of 64 KiB. Use a hash of it.")
    return value


def required_id(name: str, value: object) -> str:
    if text := optional_id(name, value):
        return text
    example = f' Pass it as in {{"configurable": {{"{name}": "..."}}}}.'
    in_config = name in ("thread_id", "checkpoint_id")
    raise UsageError(f"{name} is missing or empty.{example if in_config else ' Give one.'}")


def ids(name: str, values: object) -> list[str]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise UsageError(f"{name} takes a list of ids. For one, write [{values!r}].")
    return list(dict.fromkeys(required_id(f"An id in {name}", value) for value in values))


def _settings(config: Any) -> Callable[[str], Any]:
    """Return the `get` of a config's `configurable`."""
    try:
        get: Callable[[str], Any] = config.get("configurable", {}).get
    except AttributeError:
        raise UsageError(
            'A config is a dict such as {"configurable": {"thread_id": "..."}}.'
        ) from None
    return get


def address(config: RunnableConfig) -> Address:
    get = _settings(config)
    thread_id, checkpoint_id = get("thread_id"), get("checkpoint_id")
    namespace = get("checkpoint_ns")
    if _are_plain(thread_id, namespace, checkpoint_id):
        return Address(thread_id, namespace, checkpoint_id)
    return Address(
        required_id("thread_id", thread_id),
        optional_id("checkpoint_ns", namespace),
        optional_id("checkpoint_id", checkpoint_id),
    )


def task(at: Address, task_id: str, task_path: str) -> tuple[str, str]:
    """Return the id and path of a task that writes at this address."""
    if _are_plain(at.checkpoint_id, task_id, task_path):
        return task_id, task_path
    required_id("checkpoint_id", at.checkpoint_id)
    return optional_id("task_id", task_id), optional_id("task_path", task_path)


def _are_plain(required: Any, second: Any, third: Any) -> bool:
    """Pass an ordinary step's ids in one check, which costs less than one each."""
    return type(required) is type(second) is type(third) is str and 0 < len(
        required
    ) <= _SHORT_ID - len(second) - len(third)


def metadata(config: RunnableConfig, given: CheckpointMetadata) -> CheckpointMetadata:
    """Return a checkpoint's metadata, with the keys that LangGraph adds from its config."""
    return get_checkpoint_metadata(_metadata_sources(config), given)


def run_id(config: RunnableConfig) -> object:
    """Return the run id that `metadata` would give a checkpoint."""
    for source in _metadata_sources(config).values():
        if isinstance(found := source.get("run_id"), (str, int)):
            return found
    return None


def _metadata_sources(config: RunnableConfig) -> Any:
    """Return the parts of a config that can add metadata, as plain dicts."""
    given: Any = config.get("metadata")
    if type(given) is ChainMap:
        # Reading one through its own methods costs a twentieth of a save.
        layers, given = given.maps, {}
        for layer in layers:
            given = {**layer, **given}
    given, settings = given or {}, config["configurable"]
    if _NEVER_METADATA.issuperset(given) and _NEVER_METADATA.issuperset(settings):
        return {}
    return {"metadata": given, "configurable": settings}


def query(
    config: RunnableConfig | None,
    metadata: Mapping[str, Any] | None,
    before: RunnableConfig | None,
    limit: int | None,
) -> Query:
    bound = optional_id("before", _settings(before)("checkpoint_id")) if before else ""
    if limit is not None and type(limit) is not int:
        whole_number("limit", limit, 0)
    if config is None or config == {}:
        return Query(None, None, "", bound, _filter(metadata), limit)
    at = address(config)
    named = config["configurable"].get("checkpoint_ns") is not None
    return Query(
        at.thread_id,
        at.namespace if named else None,
        at.checkpoint_id,
        bound,
        _filter(metadata),
        limit,
    )


def search(
    since: Moment | None,
    until: Moment | None,
    metadata: Mapping[str, Any] | None,
    interrupted: bool | None = None,
) -> Search:
    if per_step := PER_STEP_KEYS & _filter(metadata).keys():
        raise UsageError(
            f"{', '.join(sorted(per_step))} describes a checkpoint, not a thread. "
            "Filter on it with list()."
        )
    if not isinstance(interrupted, bool | None):
        raise UsageError(f"interrupted takes True, False or None, not {interrupted!r}.")
    return Search(_seconds(since, 0), _seconds(until, NEVER), _filter(metadata), interrupted)


def _filter(metadata: object) -> dict[str, Any]:
    if not isinstance(metadata, Mapping | None):
        raise UsageError('filter takes a dict of metadata, such as {"user_id": "c100"}.')
    return dict(metadata or {})


def _seconds(moment: object, default: float) -> float:
    if moment is None:
        return default
    if isinstance(moment, timedelta) and moment >= timedelta(0):
        return time.time() - moment.total_seconds()
    if isinstance(moment, datetime):
        return moment.timestamp()
    raise UsageError(f"{moment!r} is no time. Give a datetime, or a timedelta for how long ago.")
