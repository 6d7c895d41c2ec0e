"""Every name of LangGraph's that is private, in beta, or differs between its releases.

LangGraph may rename any of them in a minor release. None is needed to import this package: the
feature that depends on one raises, and the others go on. A name that is only a string would fail
nothing by itself, so the `check_` functions look for the signs of a new spelling.
"""

import logging
import re
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NoReturn, TypedDict
from weakref import WeakKeyDictionary

from langgraph.checkpoint import base
from langgraph.checkpoint.serde import types
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike.errors import UsageError

__all__ = [
    "DeltaChannelHistory",
    "DeltaSnapshot",
    "LoadedTranscript",
    "TranscriptConflictError",
    "TranscriptEntry",
    "TranscriptRef",
    "TranscriptWrite",
]

logger = logging.getLogger("langgraph_aerospike")

# The serializer's codes for objects. Stored values hold the numbers, which outlast their names.
EXT_CONSTRUCTOR_SINGLE_ARG = 0
EXT_PYDANTIC_V2 = 5
EXT_DELTA_SNAPSHOT = 7
EXT_TRANSCRIPT_REF = 8

DELTA_COUNTERS = "counters_since_delta_snapshot"
"""The metadata key that names a checkpoint's DeltaChannels."""

ERROR_SOURCE = "__error_source_node__"
CONTROL_CHANNELS = frozenset({*base.WRITES_IDX_MAP, ERROR_SOURCE})
"""What a task writes when it stops without a result."""

NO_TASK = "00000000-0000-0000-0000-000000000000"
"""The task id of writes that come from a run's input."""

TASK_RESULT = "__return__"
"""The channel to which a `@task` writes what it returns."""

NO_WRITES = "__no_writes__"
"""What a task writes that has finished with nothing to write."""

INPUT = "__input__"
"""The `as_node` with which `update_state` gives a graph new input."""

HANDLER_OF = "__error_handler__"
"""Starts the name of the node that is another's `error_handler`."""

COPY = "__copy__"
"""The `as_node` with which `update_state` copies a checkpoint."""

TRIGGER = "branch:to:"
"""Starts the name of the channel that makes a node run."""

JOIN = "join:"
"""Starts the name of a channel that waits for several nodes."""

LENT_SAVER = "__pregel_checkpointer"
PREVIOUS = "__previous__"
"""The channel in which an `@entrypoint` keeps what it saved."""
PLUMBING = ("__start__", "__pregel_", PREVIOUS, "branch:", JOIN, "start:")
"""Starts the names of the channels that are not part of the state."""


_RUN = "__pregel_aerospike_run"
"""Where a config carries our note of its run. LangGraph neither stores nor streams such a key."""

_GUARDED_RUN = "__pregel_aerospike_guarded_run"
_PREPARED = frozenset({"configurable", "metadata", "recursion_limit"})
TASK_ID = "__pregel_task_id"
CALL = "__pregel_call"
DURABILITY = "__pregel_durability"
CACHE = "__pregel_cache"
RESUMING = "__pregel_resuming"
PULL, PUSH = "__pregel_pull", "__pregel_push"
_RUNTIME = "__pregel_runtime"
_MOST_UPDATES = 1024
_runs_by_writer: WeakKeyDictionary[object, Any] = WeakKeyDictionary()
"""Each run has a stream writer of its own, which a copy of its config still holds."""
_updates: OrderedDict[int, tuple[object, Any]] = OrderedDict()
"""`update_state` has no writer, but saves with the very `metadata` dict that it loaded with."""


def is_prepared(config: Mapping[str, Any]) -> bool:
    """Whether a config is as complete as those with which LangGraph loads in order to save."""
    return config.keys() >= _PREPARED


def is_of_a_run(config: Mapping[str, Any]) -> bool:
    """`get_state` and `update_state` prepare their configs too, but have no stream."""
    return _writer_of(config) is not None


def note_run(config: Mapping[str, Any], run: object) -> None:
    """Let the saves that follow a load find its run, also if a wrapper copied the load's config."""
    if writer := _writer_of(config):
        # Only a run's config is sure to be LangGraph's own copy, and so may be changed.
        config["configurable"][_RUN] = run
        _runs_by_writer.setdefault(writer, run)
    else:
        _updates.pop(key := id(config["metadata"]), None)
        _updates[key] = (config["metadata"], run)
        if len(_updates) > _MOST_UPDATES:
            _updates.popitem(last=False)


def for_guarded_run(run: object) -> dict[str, object]:
    """Return the settings with which all loads and saves belong to a run that exists already."""
    return {_RUN: run, _GUARDED_RUN: run}


def run_of(config: Mapping[str, Any]) -> Any:
    if run := config["configurable"].get(_RUN):
        return run
    if writer := _writer_of(config):
        return _runs_by_writer.get(writer)
    return _updates.get(id(config.get("metadata")), (None, None))[1]


def _writer_of(config: Mapping[str, Any]) -> object:
    return getattr(config["configurable"].get(_RUNTIME), "stream_writer", None)


def calling_run(config: Mapping[str, Any]) -> Any:
    """Return the note of the run whose task has this config, or of a guarded run with it."""
    settings = config["configurable"]
    if TASK_ID not in settings:
        return settings.get(_GUARDED_RUN)
    if _RUN in settings:
        return settings[_RUN]
    # The run loaded with a copy of its config, as it does if the thread's id is no `str`.
    # A task's way to call a `@task` leads back to it.
    schedule = getattr(settings.get(CALL), "keywords", {}).get("schedule_task")
    loop = getattr(schedule, "__self__", None)
    return loop and run_of(loop.checkpoint_config)


@cache
def copies_to_metadata(key: str) -> bool:
    """Whether the installed releases copy such a setting into a config's own `metadata`."""
    names = ["langchain_core.runnables"] + ["langgraph.utils.config"] * (release() < (1, 3))
    modules = map(import_module, names)
    return any(key in m.ensure_config({"configurable": {key: "x"}})["metadata"] for m in modules)


def field_of(value: Any, name: str, default: Any = None) -> Any:
    """Read a field of an object, or of the dict that stands in for it."""
    return value.get(name, default) if isinstance(value, dict) else getattr(value, name, default)


def holds_node_names(channel: str) -> bool:
    return channel.startswith((JOIN, ERROR_SOURCE))


@cache
def release() -> tuple[int, ...]:
    """Return the installed LangGraph's version, as three numbers."""
    return tuple(map(int, re.findall(r"\d+", version("langgraph"))[:3]))


def renamed(feature: str, name: str) -> UsageError:
    return UsageError(
        f"{feature} cannot work with langgraph {version('langgraph')} and langgraph-checkpoint "
        f"{version('langgraph-checkpoint')}, which no longer have {name}. Nothing was changed. "
        "Upgrade langgraph-aerospike, or go back to the LangGraph that you had."
    )


def _missing(owner: object, *names: str) -> str:
    return ", ".join(name for name in names if not hasattr(owner, name))


def _classes(feature: str, missing: str, module: object, *names: str) -> list[Any]:
    """Return a feature's classes or, if it lacks a name, stand-ins that nothing is or can be."""

    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise renamed(feature, missing)

    if missing:
        return [type(name, (Exception,), {"__new__": refuse}) for name in names]
    return [getattr(module, name) for name in names]


_HISTORY_KEYS = getattr(getattr(base, "DeltaChannelHistory", None), "__annotations__", ())
_DELTAS_LACK = (
    _missing(types, "_DeltaSnapshot")
    or _missing(base, "DeltaChannelHistory")
    or ", ".join(
        f"DeltaChannelHistory[{k!r}]" for k in ("writes", "seed") if k not in _HISTORY_KEYS
    )
    or _missing(base.BaseCheckpointSaver, "get_delta_channel_history", "aget_delta_channel_history")
)
_TRANSCRIPT_TYPES = ("_Transcript", "_TranscriptEntry", "_TranscriptRef", "_TranscriptWrite")
_TRANSCRIPTS_LACK = (
    _missing(types, *_TRANSCRIPT_TYPES)
    or _missing(base, "TranscriptConflictError")
    or _missing(base.BaseCheckpointSaver, "get_transcript", "aget_transcript")
)

if TYPE_CHECKING:
    from langgraph.checkpoint.base import DeltaChannelHistory, TranscriptConflictError
    from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
    from langgraph.checkpoint.serde.types import _Transcript as LoadedTranscript
    from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
    from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
    from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite
else:
    [DeltaChannelHistory] = _classes("DeltaChannel", _DELTAS_LACK, base, "DeltaChannelHistory")
    [DeltaSnapshot] = _classes("DeltaChannel", _DELTAS_LACK, types, "_DeltaSnapshot")
    [TranscriptConflictError] = _classes(
        "TranscriptChannel", _TRANSCRIPTS_LACK, base, "TranscriptConflictError"
    )
    LoadedTranscript, TranscriptEntry, TranscriptRef, TranscriptWrite = _classes(
        "TranscriptChannel", _TRANSCRIPTS_LACK, types, *_TRANSCRIPT_TYPES
    )


def check_checkpoint(
    values: Mapping[str, object], channels: Collection[str], metadata: Mapping[str, object]
) -> None:
    """Refuse a checkpoint whose DeltaChannels or transcripts would go unrecognized.

    It could be saved, but pruning would then remove the past that they are rebuilt from.
    """
    if _DELTAS_LACK and metadata.get(DELTA_COUNTERS):
        raise renamed("DeltaChannel", _DELTAS_LACK)
    for key, entry in metadata.items():
        if type(entry) is dict and key not in (DELTA_COUNTERS, "parents"):
            unstored = [entry[c] for c in entry if c in channels and c not in values]
            is_langgraphs = key in base.CheckpointMetadata.__annotations__
            if unstored and (is_langgraphs or all(map(_is_two_counts, unstored))):
                raise renamed("DeltaChannel", f"{DELTA_COUNTERS} (it seems to be {key} now)")
    if _TRANSCRIPTS_LACK:
        for value in values.values():
            if type(value).__module__ == types.__name__ and type(value) is not DeltaSnapshot:
                raise renamed("TranscriptChannel", _TRANSCRIPTS_LACK)


def _is_two_counts(value: object) -> bool:
    return isinstance(value, (list, tuple)) and [*map(type, value)] == [int, int]


def check_writes(channels: Collection[str]) -> None:
    """Refuse a failed task's writes if LangGraph's note of the failure would pass for a result."""
    if (
        types.ERROR in channels
        and any(c.startswith("__") and c not in CONTROL_CHANNELS for c in channels)
        and release() >= (1, 2)
        and not _is_constant(ERROR_SOURCE)
    ):
        raise renamed("A node's error_handler", ERROR_SOURCE)


def _is_constant(text: str) -> bool:
    try:
        return text in vars(import_module("langgraph._internal._constants")).values()
    except ModuleNotFoundError:
        return False


@cache
def check_time_travel(*, has_deltas: bool) -> None:
    """Refuse to interpret checkpoints if LangGraph's own channels would pass for state."""
    if has_deltas and _DELTAS_LACK:
        raise renamed("DeltaChannel", _DELTAS_LACK)
    from langgraph.graph import START, StateGraph

    class Sample(TypedDict):
        """The state of a graph that is only compiled, to see what its channels are called."""

        value: int

    builder = StateGraph(Sample)
    for node in "abc":
        builder.add_node(node, lambda state: None)
    builder.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "c")
    channels = builder.compile().channels
    for prefix, rest in ((TRIGGER, "c"), (JOIN, "a+b:c")):
        if prefix + rest not in channels:
            raise renamed("Time travel", f"channels that start with {prefix}")
    for constant in (NO_TASK, PREVIOUS, TASK_RESULT, LENT_SAVER):
        if not _is_constant(constant):
            raise renamed("Time travel", constant)


def is_delta_channel(channel: object) -> bool:
    return any(kind.__name__ == "DeltaChannel" for kind in type(channel).__mro__)


def can_replay(channel: object) -> bool:
    """Whether LangGraph rebuilds a channel from past writes if it finds no value stored."""
    kinds = {kind.__name__ for kind in type(channel).__mro__}
    return release() >= (1, 2) and not kinds.isdisjoint(
        ("DeltaChannel", "BinaryOperatorAggregate", "TranscriptChannel")
    )


def replayed(spec: Any, seed: Any, writes: list[Any]) -> Any:
    """Return a channel that starts at `seed`, with past writes applied as LangGraph would."""
    if seed is no_value() and type(spec).__name__ == "TranscriptChannel":
        seed = []
    channel = spec.from_checkpoint(seed)
    if is_delta_channel(channel):
        channel.replay_writes([(NO_TASK, channel.key, write) for write in writes])
    else:
        for write in writes:
            channel.update([write])
    return channel


@cache
def no_value() -> Any:
    """Return what a channel is restored from when it has no stored value."""
    # An empty channel's checkpoint is that, whatever it is called.
    from langgraph.channels import LastValue

    return LastValue(object).checkpoint()


def migrate(graph: Any, checkpoint: Any) -> None:
    """Have a graph bring a checkpoint of an earlier format up to date, in place."""
    if _missing(graph, "_migrate_checkpoint"):
        raise renamed("Reading checkpoints of earlier formats", "_migrate_checkpoint")
    graph._migrate_checkpoint(checkpoint)


def interrupt_id(node: str, task_id: str, answered: int) -> str:
    """Return the id of a root task's question, which follows that many answers."""
    graph_types = import_module("langgraph.types")
    # Older releases give all of a task's questions one id.
    if hasattr(graph_types, "_interrupt_id"):
        return str(graph_types._interrupt_id(f"{node}:{task_id}", answered))
    return str(graph_types.Interrupt.from_ns(None, f"{node}:{task_id}").id)


def task_path(path: tuple[Any, ...]) -> str:
    """Return the text by which a task's writes are ordered."""
    algorithm = import_module("langgraph.pregel._algo")
    if _missing(algorithm, "task_path_str"):
        raise renamed("A checkout of an unfinished step", "task_path_str")
    return str(algorithm.task_path_str(path))


def lending(saver: Any, config: Any) -> Any:
    """Return a config with which a graph or a subgraph uses that saver."""
    return {**config, "configurable": {**config["configurable"], LENT_SAVER: saver}}


def with_allowlists(saver: Any, graph: Any) -> Any:
    """Return a saver that, in LangGraph's strict mode, may build a graph's own classes."""
    graphs = [graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))] if graph else []
    for one in graphs:
        saver = with_allowlist(saver, one)
    return saver


def with_allowlist(saver: Any, graph: Any) -> Any:
    """The same without its subgraphs' classes, which take long to find."""
    apply = getattr(graph, "_apply_checkpointer_allowlist", None)
    return apply(saver) if apply else saver


def is_unmodified(serde: SerializerProtocol) -> bool:
    """Whether a serde is the stock one, with no method replaced and no hook for unpacking."""
    if type(serde) is not JsonPlusSerializer:
        return False
    has_hook = vars(serde).get("_custom_unpack_ext_hook")
    if has_hook is None:
        _warn_that_hooks_are_hidden()
    return has_hook is False and vars(serde).keys().isdisjoint(("dumps_typed", "loads_typed"))


@cache
def _warn_that_hooks_are_hidden() -> None:
    logger.warning(
        "LangGraph's serializer no longer has _custom_unpack_ext_hook, so every message goes "
        "through it, and long chats are slower. Upgrade langgraph-aerospike."
    )


def serde_with_hook(hook: Any, *, pickle_fallback: bool) -> SerializerProtocol:
    """Return a stock serde that hands each stored object to `hook`, in place of building it."""
    try:
        return JsonPlusSerializer(pickle_fallback=pickle_fallback, __unpack_ext_hook__=hook)
    except TypeError as error:
        raise renamed("Moving threads between savers", "__unpack_ext_hook__") from error


def postgres_cursor(saver: Any) -> AbstractContextManager[Any]:
    if _missing(saver, "_cursor"):
        raise renamed("Importing from Postgres", "PostgresSaver._cursor")
    cursor: AbstractContextManager[Any] = saver._cursor()
    return cursor


def with_store(config: Any, wrapped: Callable[[Any], Any]) -> Any:
    """Return a task's config in which its store, if it has one, is wrapped."""
    runtime = config["configurable"][_RUNTIME]
    own = runtime.override(store=runtime.store and wrapped(runtime.store))
    return {**config, "configurable": {**config["configurable"], _RUNTIME: own}}


def task_id(checkpoint: Mapping[str, Any], scope: str, step: int, name: str, *more: str) -> str:
    """Return the id that LangGraph gives a task of the step that begins at a checkpoint."""
    algorithm = import_module("langgraph.pregel._algo")
    if missing := _missing(algorithm, "_xxhash_str", "_uuid5_str"):
        raise renamed("Replaying a run", missing)
    digest = algorithm._xxhash_str if checkpoint["v"] > 1 else algorithm._uuid5_str
    # Only LangGraph's own ids are hexadecimal. Any other has had no task.
    seed = bytes.fromhex(re.sub("[^0-9a-f]", "", checkpoint["id"])[:32].ljust(32, "0"))
    return str(digest(seed, f"{scope}|{name}" if scope else name, str(step), name, *more))


def declared_routes(node: Any) -> tuple[set[str], set[str] | None]:
    """Return the channels that a node's declared `goto`s and its routers can write.

    The latter is `None` if a router does not say where it can lead.
    """
    from langgraph.pregel._write import ChannelWrite

    gotos: set[str] = set()
    routed: set[str] | None = set()
    for writer in node.writers:
        static = {write[0] for write in ChannelWrite.get_static_writes(writer) or ()}
        if isinstance(writer, ChannelWrite):
            gotos |= static
        else:
            routed = routed | static if static and routed is not None else None
    return gotos, routed
