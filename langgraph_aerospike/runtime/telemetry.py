"""Traces and metrics, through OpenTelemetry's API and by its conventions for databases.

Each call looks whether the application has set up an SDK, and otherwise records nothing. No
argument and no error message is ever recorded, because they hold thread ids and users' data.
"""

from __future__ import annotations

import inspect
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import lru_cache, wraps
from importlib.metadata import version
from typing import Any, Literal, TypeVar

from aerospike.exception import AerospikeError

from langgraph_aerospike.runtime.discretion import empty_frames

try:
    from opentelemetry import context, metrics, trace
except ImportError:
    _HAS_API = False
else:
    # Another package may have installed a release before 1.30, whose histograms would refuse ours.
    _keywords = inspect.signature(metrics.Meter.create_histogram).parameters
    _HAS_API = "explicit_bucket_boundaries_advisory" in _keywords

Attributes = Mapping[str, str | int]
T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

_SCOPE = "langgraph_aerospike"
_COLLECTION = "db.collection.name"
_STATUS_CODE = "db.response.status_code"
# In seconds. The conventions' own start at 1 ms, and most calls here take less.
_BUCKETS = (
    *(tenths / 10_000 for tenths in range(1, 10)),
    *(0.001, 0.0015, 0.002, 0.003, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
_END: Any = object()
_UNRECORDED = nullcontext()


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


def _wanted(target: Attributes) -> _Instruments | None:
    """Return what records a call, unless there is no SDK or the call is part of another."""
    global _recording
    if not _HAS_API:
        return None
    found = _recording = _instruments(trace.get_tracer_provider(), metrics.get_meter_provider())
    return found if found and _calling.get() is not target else None


class _Call:
    """One call's span and duration. A stream runs in many pieces, and only those are timed."""

    def __init__(
        self, instruments: _Instruments, target: Attributes, name: str, size: int = 1
    ) -> None:
        self._instruments = instruments
        self._target = target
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


def target(location: Attributes, collection: str) -> Attributes:
    """Return the `_telemetry` that the owner of a traced method must have."""
    # This loads the providers that the environment names, if any.
    _wanted(attributes := {**location, _COLLECTION: collection})
    return attributes


@contextmanager
def _recorded(call: _Call) -> Iterator[None]:
    with call, call.running():
        yield


def batch_span(target: Attributes, operations: Iterable[str]) -> AbstractContextManager[None]:
    """Give a batch one client span and one measure of its duration, named for what is in it."""
    if not (instruments := _wanted(target)):
        return _UNRECORDED
    names = list(operations)
    name = names[0] if len(set(names)) == 1 else ""
    name = name if len(names) == 1 and name else f"BATCH {name}".strip()
    return _recorded(_Call(instruments, target, name, len(names)))


def traced(operation: str) -> Callable[[Method], Method]:
    """Put each call of a method, sync or async, in a span. It is also `discreet`."""

    def wrap(method: Any) -> Any:
        def function(self: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                if not (instruments := _wanted(self._telemetry)):
                    return method(self, *args, **kwargs)
                with _recorded(_Call(instruments, self._telemetry, operation)):
                    return method(self, *args, **kwargs)
            except BaseException as error:
                del args, kwargs
                empty_frames(error)
                raise

        async def coroutine(self: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                if not (instruments := _wanted(self._telemetry)):
                    return await method(self, *args, **kwargs)
                with _recorded(_Call(instruments, self._telemetry, operation)):
                    return await method(self, *args, **kwargs)
            except BaseException as error:
                del args, kwargs
                empty_frames(error)
                raise

        return wraps(method)(coroutine if inspect.iscoroutinefunction(method) else function)

    return wrap


def stream(target: Attributes, operation: str, items: Iterator[T]) -> Iterator[T]:
    """Give a whole stream one span."""
    if not (instruments := _wanted(target)):
        yield from items
        return
    with _Call(instruments, target, operation) as call:
        while True:
            with call.running():
                if (item := next(items, _END)) is _END:
                    return
            yield item


async def async_stream(
    target: Attributes, operation: str, items: AsyncIterator[T]
) -> AsyncIterator[T]:
    if not (instruments := _wanted(target)):
        async for item in items:
            yield item
        return
    with _Call(instruments, target, operation) as call:
        while True:
            with call.running():
                if (item := await anext(items, _END)) is _END:
                    return
            yield item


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
