"""Traces and metrics, through OpenTelemetry's API and by its conventions for databases.

Each call looks whether the application has set up an SDK, and otherwise records nothing. No
argument and no error message is ever recorded, because they hold thread ids and users' data.
"""

from __future__ import annotations

import inspect
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps
from importlib.metadata import version
from typing import Any, Literal, TypeVar

from aerospike.exception import AerospikeError

from langgraph_aerospike.discretion import discreet

try:
    from opentelemetry import context, metrics, trace
except ImportError:
    _HAS_API = False
else:
    # Another package may have installed a release before 1.30, whose histograms would refuse ours.
    _keywords = inspect.signature(metrics.Meter.create_histogram).parameters
    _HAS_API = "explicit_bucket_boundaries_advisory" in _keywords
    # The modules in which the API keeps the application's providers.
    _TRACE, _METRICS = trace.get_tracer_provider.__globals__, metrics.get_meter_provider.__globals__

Attributes = Mapping[str, str | int]
Class = TypeVar("Class", bound=type)
Method = TypeVar("Method", bound=Callable[..., Any])

_SCOPE = "langgraph_aerospike"
_COLLECTION = "db.collection.name"
_STATUS_CODE = "db.response.status_code"
# In seconds. The conventions' own start at 1 ms, and most calls here take less.
_BUCKETS = (
    *(tenths / 10_000 for tenths in range(1, 10)),
    *(0.001, 0.0015, 0.002, 0.003, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
_STORE_OPERATIONS = {
    "GetOp": "get",
    "PutOp": "put",
    "SearchOp": "search",
    "ListNamespacesOp": "list_namespaces",
}
_END: Any = object()


class _Instruments:
    """What records to one pair of providers."""

    def __init__(self, tracers: trace.TracerProvider, meters: metrics.MeterProvider) -> None:
        release = version("langgraph-aerospike")
        self.tracer, meter = tracers.get_tracer(_SCOPE, release), meters.get_meter(_SCOPE, release)
        self.duration = meter.create_histogram(
            "db.client.operation.duration",
            "s",
            "Duration of database client operations.",
            explicit_bucket_boundaries_advisory=_BUCKETS,
        )
        self.retries = meter.create_counter(
            f"{_SCOPE}.retries", "{request}", "Requests that met a broken or busy server."
        )
        self.conflicts = meter.create_counter(
            f"{_SCOPE}.conflicts", "{attempt}", "Attempts to commit that lost to another writer."
        )
        self.io = meter.create_counter(f"{_SCOPE}.io", "By", "Stored bytes sent and received.")
        self.cache = meter.create_counter(
            f"{_SCOPE}.cache.lookups", "{record}", "Records that were looked for in the cache."
        )


_recording: _Instruments | None = None
"""As the last call found it. Counters are reached far more often, and so do not look again."""

_calling: ContextVar[Attributes | None] = ContextVar("calling", default=None)
"""The saver or store whose call is under way. What it calls on itself is part of that call."""


@lru_cache(maxsize=1)
def _instruments(tracers: Any, meters: Any) -> _Instruments | None:
    # The API's own providers drop everything.
    modules = (type(provider).__module__ for provider in (tracers, meters))
    is_idle = all(name.startswith((trace.__name__, metrics.__name__)) for name in modules)
    return None if is_idle else _Instruments(tracers, meters)


def _wanted(owner: Any) -> _Instruments | None:
    """Return what records a call, unless there is no SDK or the call is part of another."""
    global _recording
    # Asking the API for its providers searches the environment, which would cost a small read
    # 5 percent. These names are private, so if they ever go, the API is asked.
    if not (_TRACE.get("_TRACER_PROVIDER", True) or _METRICS.get("_METER_PROVIDER", True)):
        _recording = None
        return None
    found = _recording = _instruments(trace.get_tracer_provider(), metrics.get_meter_provider())
    return found if found and _calling.get() is not target_of(owner) else None


class _Call:
    """One call's span and duration. A stream runs in many pieces, and only those are timed."""

    def __init__(self, instruments: _Instruments, owner: Any, name: str, size: int = 1) -> None:
        self._instruments = instruments
        self._target = target_of(owner)
        self._attributes = {**self._target, "db.operation.name": name}
        self._seconds = 0.0
        self._span = instruments.tracer.start_span(
            f"{name} {self._target[_COLLECTION]}",
            kind=trace.SpanKind.CLIENT,
            attributes=self._attributes | ({} if size == 1 else {"db.operation.batch.size": size}),
        )
        self._context = trace.set_span_in_context(self._span)

    def __enter__(self) -> _Call:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A call that was cancelled, interrupted or left early has not failed.
        if isinstance(error, Exception):
            failure = _described(error)
            self._attributes |= failure
            self._span.set_attributes(failure)
            self._span.set_status(trace.StatusCode.ERROR)
        self._instruments.duration.record(self._seconds, self._attributes, self._context)
        self._span.end()

    @contextmanager
    def running(self) -> Iterator[None]:
        outer_span, outer_call = context.attach(self._context), _calling.set(self._target)
        started = time.perf_counter()
        try:
            yield
        finally:
            self._seconds += time.perf_counter() - started
            _calling.reset(outer_call)
            context.detach(outer_span)


def _described(error: BaseException) -> dict[str, str]:
    """Return an error's class and, if the client's error caused it, the result code."""
    kind = type(error)
    found = {"error.type": f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")}
    if isinstance(error.__cause__, AerospikeError):
        found[_STATUS_CODE] = str(error.__cause__.args[0])
    return found


def target(location: Attributes, prefix: str) -> Attributes:
    """Return the `_telemetry` attribute that the owner of a traced method must have."""
    if _HAS_API:
        # This loads the providers that the environment names, if any.
        _instruments(trace.get_tracer_provider(), metrics.get_meter_provider())
    return {**location, _COLLECTION: f"{prefix}_threads"}


def target_of(owner: Any) -> Attributes:
    attributes: Attributes = owner._telemetry  # noqa: SLF001
    return attributes


def traced_class(*, but: Collection[str] = ()) -> Callable[[Class], Class]:
    """Trace the public methods that a class defines. An async twin has its sync one's name."""

    def trace_methods(owner: Class) -> Class:
        for name, method in list(vars(owner).items()):
            if inspect.isfunction(method) and not name.startswith("_"):
                is_twin = name.startswith("a") and name[1:] in vars(owner)
                if (operation := name[is_twin:]) not in but:
                    setattr(owner, name, traced(operation)(method))
        return owner

    return trace_methods


def traced(operation: str) -> Callable[[Method], Method]:
    """Give each call of a method one client span and one measure of its duration, discreetly."""

    def wrap(method: Any) -> Any:
        if not _HAS_API:
            return discreet(method)
        if inspect.isasyncgenfunction(method):
            wrapper = _around_async_stream
        elif inspect.iscoroutinefunction(method):
            wrapper = _around_coroutine
        elif "Iterator[" in str(method.__annotations__.get("return")):
            # Such a method is no generator itself, so that it checks its arguments at once.
            wrapper = _around_stream
        else:
            wrapper = _around_function
        return discreet(wraps(method)(wrapper(method, operation)))

    return wrap


def _around_function(method: Any, operation: str) -> Any:
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not (instruments := _wanted(self)):
            return method(self, *args, **kwargs)
        name, size, args = _named(operation, args, kwargs)
        with _Call(instruments, self, name, size) as call, call.running():
            return method(self, *args, **kwargs)

    return wrapper


def _around_coroutine(method: Any, operation: str) -> Any:
    async def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not (instruments := _wanted(self)):
            return await method(self, *args, **kwargs)
        name, size, args = _named(operation, args, kwargs)
        with _Call(instruments, self, name, size) as call, call.running():
            return await method(self, *args, **kwargs)

    return wrapper


def _around_stream(method: Any, operation: str) -> Any:
    def stream(instruments: _Instruments, owner: Any, items: Iterator[Any]) -> Iterator[Any]:
        with _Call(instruments, owner, operation) as call:
            while True:
                with call.running():
                    if (item := next(items, _END)) is _END:
                        return
                yield item

    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        items, instruments = method(self, *args, **kwargs), _wanted(self)
        return stream(instruments, self, items) if instruments else items

    return wrapper


def _around_async_stream(method: Any, operation: str) -> Any:
    async def wrapper(self: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        items = method(self, *args, **kwargs)
        if not (instruments := _wanted(self)):
            async for item in items:
                yield item
            return
        with _Call(instruments, self, operation) as call:
            while True:
                with call.running():
                    if (item := await anext(items, _END)) is _END:
                        return
                yield item

    return wrapper


def _named(
    operation: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[str, int, tuple[Any, ...]]:
    """Every call of a store is a `batch`, which is named for what is in it."""
    if operation != "batch" or not (args or "ops" in kwargs):
        return operation, 1, args
    # Listed, because it may be an iterator.
    ops = list(args[0] if args else kwargs.pop("ops"))
    names = {_store_operation(op) for op in ops}
    name = names.pop() if len(names) == 1 else ""
    return name if len(ops) == 1 and name else f"BATCH {name}".strip(), len(ops), (ops, *args[1:])


def _store_operation(op: Any) -> str:
    name = _STORE_OPERATIONS.get(type(op).__name__, "")
    return "delete" if name == "put" and op.value is None else name


def count_retry(code: int) -> None:
    if _recording:
        _recording.retries.add(1, {_STATUS_CODE: str(code)})


def count_conflict(set_name: str) -> None:
    if _recording:
        _recording.conflicts.add(1, {_COLLECTION: set_name})


def count_bytes(
    direction: Literal["transmit", "receive"],
    set_name: str,
    records: Iterable[Mapping[str, Any] | None],
) -> None:
    if _recording:
        values = (value for bins in records if bins for value in bins.values())
        size = sum(len(value) for value in values if isinstance(value, bytes | bytearray))
        _recording.io.add(size, {_COLLECTION: set_name, "network.io.direction": direction})


def count_lookups(set_name: str, *, hits: int = 0, misses: int = 0) -> None:
    if _recording:
        for result, count in (("hit", hits), ("miss", misses)):
            if count:
                _recording.cache.add(count, {_COLLECTION: set_name, f"{_SCOPE}.result": result})
