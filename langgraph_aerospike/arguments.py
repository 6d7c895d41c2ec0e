"""Checks on what callers pass in. Each turns it into what `Threads` takes, or says why not."""

import math
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    get_checkpoint_metadata,
)

from langgraph_aerospike.checkpoints import (
    PER_STEP_KEYS,
    Address,
    Censor,
    CheckpointQuery,
    Cursor,
    Expiry,
    GraphRun,
    NewCheckpoint,
    NewWrites,
    ThreadQuery,
    pattern_of,
    with_uuids_as_text,
)
from langgraph_aerospike.compat import copies_to_metadata, run_of
from langgraph_aerospike.credentials import holds_credential
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.options import LONGEST_ID, whole_number
from langgraph_aerospike.reports import IN_DOUBT, STATUSES, ThreadInfo
from langgraph_aerospike.storage import NEVER

# Parts get up to twice the TTL, and the server's limit is ten years.
_LONGEST_TTL = 5 * 365 * 86_400

_PLACE = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")
_OPERATOR = re.compile(r"\$(eq|ne|[gl]te?|n?in|exists|not|and|or|regex)")

Id = str | int | UUID
Moment = datetime | timedelta
TtlOption = Mapping[str, Any] | timedelta | Expiry | None
KEPT_TTLS = Expiry(is_each_threads_own=True)


def expiry(option: TtlOption) -> Expiry:
    if option is None or isinstance(option, Expiry):
        return option or Expiry()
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
        return Expiry()
    seconds = given.total_seconds() if isinstance(given, timedelta) else math.nan
    if isinstance(given, int | float) and not isinstance(given, bool):
        seconds = round(given * 60, 6)
    if not 1 <= seconds <= _LONGEST_TTL:
        raise UsageError(
            f"default_ttl={given!r} must be minutes or a timedelta, from one second to five "
            "years. Leave ttl out to keep threads for good."
        )
    return Expiry(math.ceil(seconds), refresh)


def seconds(name: str, value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise UsageError(f"{name} takes seconds, 0 or more, not {value!r}.")
    return value


def optional_id(name: str, value: object) -> str:
    """Return an id as text, or empty if there is none."""
    if type(value) is not str:
        if value is None:
            return ""
        if isinstance(value, bool) or not isinstance(value, Id):
            raise UsageError(f"{name} must be a string, int or UUID, not a {type(value).__name__}.")
        value = str(value)
    if len(value) > LONGEST_ID // 4 and len(value.encode(errors="surrogatepass")) > LONGEST_ID:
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
    return Address(
        required_id("thread_id", get("thread_id")),
        optional_id("checkpoint_ns", get("checkpoint_ns")),
        optional_id("checkpoint_id", get("checkpoint_id")),
    )


def new_checkpoint(
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: ChannelVersions,
) -> NewCheckpoint:
    parent, checkpoint_id = (
        address(config),
        required_id("The checkpoint's id", checkpoint.get("id")),
    )
    stored = _metadata(config, metadata)
    return NewCheckpoint(
        parent, checkpoint_id, checkpoint, stored, new_versions, run=_run(config, parent)
    )


def _metadata(config: RunnableConfig, given: CheckpointMetadata) -> dict[str, Any]:
    """Add the run's settings, as every saver does, but with UUIDs and without credentials."""
    settings = with_uuids_as_text(config["configurable"])
    explicit = with_uuids_as_text(config.get("metadata") or {})
    merged = get_checkpoint_metadata({"metadata": explicit, "configurable": settings}, given)
    # The Agent Server and older releases have already copied the settings into the metadata.
    return {
        key: value
        for key, value in merged.items()
        if not (key in settings and _is_same(value, settings[key]) and holds_credential(key, value))
        or (key in explicit and not copies_to_metadata(key))
    }


def own_settings(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield what the application has put into a config's `configurable`."""
    return (
        pair for pair in settings.items() if not (pair[0].startswith("__") or pair[0] in _PLACE)
    )


def storable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of them that a checkpoint's metadata would hold."""
    return {
        key: value
        for key, value in with_uuids_as_text(dict(own_settings(settings))).items()
        if isinstance(value, str | int | float) and not holds_credential(key, value)
    }


def _is_same(stored: object, given: object) -> bool:
    return stored is given or (isinstance(given, str) and stored == given.replace("\0", ""))


def _run(config: RunnableConfig, at: Address) -> GraphRun | None:
    run: GraphRun | None = run_of(config)
    # A node can pass its config on, with the id of another thread.
    return run if run and run.thread_id == at.thread_id else None


def new_writes(
    config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
) -> NewWrites:
    at = address(config)
    required_id("checkpoint_id", at.checkpoint_id)
    return NewWrites(
        at,
        # Copied, because LangGraph may pass a deque that it goes on adding to.
        tuple(writes),
        optional_id("task_id", task_id),
        optional_id("task_path", task_path),
        _run_id(config),
        run=_run(config, at),
    )


def _run_id(config: RunnableConfig) -> object:
    """Return the run id that a checkpoint with this config gets in its metadata."""
    for source in (config.get("metadata") or {}, config["configurable"]):
        if isinstance(found := source.get("run_id"), Id):
            return found
    return None


def query(
    config: RunnableConfig | None,
    metadata: Mapping[str, Any] | None,
    before: RunnableConfig | None,
    limit: int | None,
) -> CheckpointQuery:
    bound = optional_id("before", _settings(before)("checkpoint_id")) if before else ""
    if limit is not None and type(limit) is not int:
        whole_number("limit", limit, 0)
    if config is None or config == {}:
        return CheckpointQuery(None, None, "", bound, _filter(metadata), limit)
    at = address(config)
    named = config["configurable"].get("checkpoint_ns") is not None
    return CheckpointQuery(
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
    forks: bool | None = None,
    after: ThreadInfo | str | None = None,
    status: str | Collection[str] | None = None,
) -> ThreadQuery:
    _refuse_per_step_keys(_filter(metadata), "Filter on it with list().")
    if not isinstance(interrupted, bool | None):
        raise UsageError(f"interrupted takes True, False or None, not {interrupted!r}.")
    if not isinstance(forks, bool | None):
        raise UsageError(f"forks takes True, or False to leave them out, not {forks!r}.")
    statuses = _statuses(status)
    if forks is None:
        # A fork waits at its original's question, and answering both would act twice.
        forks = not interrupted and "waiting" not in statuses
    for key, value in _filter(metadata).items():
        names = [key, *value] if isinstance(value, Mapping) else [key]
        if operator := next((n for n in names if _OPERATOR.fullmatch(str(n))), None):
            raise UsageError(
                f"A filter of threads has no {operator}: it takes the values to equal, as in "
                '{"archived": False}. For any other test, check each thread\'s metadata yourself.'
            )
    times = _seconds(since, 0), _seconds(until, NEVER)
    return ThreadQuery(
        *times, _filter(metadata), interrupted, forks, _cursor(after), statuses=statuses
    )


def _statuses(given: object) -> frozenset[str]:
    if given is None:
        return frozenset()
    known = (*STATUSES, IN_DOUBT)
    several: list[Any] = [*given] if isinstance(given, list | tuple | set | frozenset) else [given]
    if not (several and all(one in known for one in several)):
        raise UsageError(f"status takes one or more of {', '.join(known)}, not {given!r}.")
    return frozenset(several)


def censor(wanted: object, replacement: object) -> Censor:
    """No message here repeats the text."""
    if not isinstance(replacement, str):
        raise UsageError(f"replacement takes text, not a {type(replacement).__name__}.")
    if isinstance(wanted, re.Pattern) and isinstance(wanted.pattern, str):
        pattern = wanted
    elif not isinstance(wanted, str):
        raise UsageError(f"redact takes text or a compiled pattern, not a {type(wanted).__name__}.")
    elif not wanted.strip():
        raise UsageError("The text to redact is empty. Give the words that must go.")
    elif wanted in replacement:
        raise UsageError("The replacement holds the text to redact. Choose another.")
    else:
        pattern = pattern_of(wanted)
    if pattern.fullmatch(""):
        raise UsageError("The pattern matches the empty text. Write + where it has *.")
    return Censor(pattern, replacement)


def thread_metadata(given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not all(isinstance(k, str) and k for k in given):
        raise UsageError('metadata takes a dict with names as keys, such as {"title": "Refund"}.')
    if any(key.startswith("\0") for key in given):
        raise UsageError("A key of metadata cannot start with a NUL character. Rename it.")
    _refuse_per_step_keys(given, "Choose another name.")
    return with_uuids_as_text(given)


def _refuse_per_step_keys(metadata: Mapping[str, Any], cure: str) -> None:
    if names := ", ".join(sorted(PER_STEP_KEYS & metadata.keys())):
        raise UsageError(f"{names} describes a checkpoint, not a thread. {cure}")


def _cursor(after: object) -> Cursor | None:
    # A web framework passes the empty text for `?after=`.
    if after is None or after == "":
        return None
    text = after.cursor if isinstance(after, ThreadInfo) else after
    with suppress(ValueError):
        if isinstance(text, str):
            return Cursor.of_text(text.strip())
    raise UsageError(
        "after takes the last ThreadInfo of the page before, or its whole cursor. "
        "Leave it out for the first page."
    )


def _filter(metadata: object) -> dict[str, Any]:
    if not isinstance(metadata, Mapping | None):
        raise UsageError('filter takes a dict of metadata, such as {"user_id": "c100"}.')
    return with_uuids_as_text(metadata or {})


def _seconds(moment: object, default: float) -> float:
    if moment is None:
        return default
    if isinstance(moment, timedelta) and moment >= timedelta(0):
        return time.time() - moment.total_seconds()
    if isinstance(moment, datetime):
        return moment.timestamp()
    raise UsageError(f"{moment!r} is no time. Give a datetime, or a timedelta for how long ago.")
