"""Traces and metrics, as the real SDK exports them."""

import asyncio
import inspect
import subprocess
import sys
from collections import Counter
from urllib.parse import urlsplit

import pytest
from aerospike.exception import AerospikeError
from langgraph.store.base import GetOp, PutOp
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from langgraph_aerospike import (
    AerospikeSaver,
    AerospikeStore,
    NotFoundError,
    RefusedError,
    TimeTravel,
)
from langgraph_aerospike.connected import Connected
from langgraph_aerospike.engines import codes
from langgraph_aerospike.memory.memories import PREFIX_SUFFIX
from tests.support.admin import Admin
from tests.support.backend import engine_of
from tests.support.graphs import chat, noise, on, put, put_chain, say

DURATION = "db.client.operation.duration"


class Sdk:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)

    def spans(self):
        return self.exporter.get_finished_spans()

    def operations(self):
        """Return the names of the calls since the last look."""
        names = [span.attributes["db.operation.name"] for span in self.spans()]
        self.exporter.clear()
        return names

    def points(self, name):
        (scope,) = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [point for m in scope.metrics if m.name == name for point in m.data.data_points]

    def total(self, name, *values):
        points = self.points("langgraph_aerospike." + name)
        return sum(p.value for p in points if {*values} <= {*p.attributes.values()})


@pytest.fixture
def sdk(monkeypatch):
    # The API takes its providers once in a process, and the other tests should run without.
    made = Sdk()
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", made.tracers)
    monkeypatch.setattr("opentelemetry.metrics._internal._METER_PROVIDER", made.meters)
    return made


@pytest.fixture
def store(backend):
    with AerospikeStore.from_conn_string(backend.url, prefix=backend.prefix) as opened:
        yield opened
    if backend.url.startswith("aerospike"):
        Admin(backend.url).drop(backend.prefix + PREFIX_SUFFIX)


def test_a_span_and_its_duration_follow_the_conventions(backend, saver, sdk):
    with sdk.tracers.get_tracer("app").start_as_current_span("request") as request:
        saver.get_tuple(on())
    span, _ = sdk.spans()
    where = {"db.system.name": "sqlite"}
    if (url := urlsplit(backend.url)).scheme == "aerospike":
        where = {"db.system.name": "aerospike", "db.namespace": url.path[1:]}
        where |= {"server.address": url.hostname, "server.port": url.port}
    what = {"db.operation.name": "get_tuple", "db.collection.name": backend.layout.maps}
    assert (span.name, span.kind) == (f"get_tuple {backend.layout.maps}", trace.SpanKind.CLIENT)
    assert span.parent.span_id == request.context.span_id
    assert span.status.status_code == trace.StatusCode.UNSET
    (point,) = sdk.points(DURATION)
    assert dict(span.attributes) == dict(point.attributes) == where | what
    assert 0 < point.sum <= (span.end_time - span.start_time) / 1e9
    assert point.explicit_bounds[:10] == pytest.approx([n / 10_000 for n in range(1, 11)])


async def test_each_call_has_one_span_whether_it_is_sync_async_or_a_stream(saver, sdk):
    config = put_chain(saver, on(), 3)[-1]
    saved = await saver.aget_tuple(config)
    await saver.aput(saved.parent_config, saved.checkpoint, saved.metadata, {})
    await saver.aput_writes(config, [("n", 1)], "task")
    assert len([*saver.list(on())]) == len([found async for found in saver.alist(on())]) == 3
    next(saver.list(on()))
    with saver.lock("t"):
        saver.pin("t")
    async with saver.lock("t"):
        await saver.athreads()
    assert {span.status.status_code for span in sdk.spans()} == {trace.StatusCode.UNSET}
    assert {span.parent for span in sdk.spans()} == {None}
    expected = "put put put get_tuple put put_writes list list list"
    expected += " lock pin unlock lock threads unlock"
    assert sdk.operations() == expected.split()
    counts = {p.attributes["db.operation.name"]: p.count for p in sdk.points(DURATION)}
    assert counts == Counter(expected.split())


@pytest.mark.parametrize("owner", [AerospikeSaver, AerospikeStore, Connected, TimeTravel])
def test_no_call_that_reaches_the_server_is_left_out(owner):
    public = {n: m for n, m in vars(owner).items() if inspect.isfunction(m) and n[0] != "_"}
    untraced = {name for name, method in public.items() if not hasattr(method, "__wrapped__")}
    do_nothing = {"start_ttl_sweeper", "stop_ttl_sweeper"}
    assert untraced <= {"close", "aclose", "get_next_version", "lock", *do_nothing}


async def test_a_subclasss_sync_put_still_serves_aput_in_one_span(embedded, sdk):
    seen = []

    class Noting(AerospikeSaver):
        def put(self, *arguments):
            seen.append(1)
            return super().put(*arguments)

    with Noting.from_conn_string(embedded.url, prefix=embedded.prefix) as saver:
        await chat(saver).ainvoke({"messages": ["hello"]}, on())
    assert sdk.operations().count("put") == len(seen) == 3


async def test_a_call_of_time_travel_is_one_span_with_all_that_it_reads_and_saves(saver, sdk):
    say(graph := chat(saver), on(), "one")
    sdk.operations()
    travel = TimeTravel(graph)
    (original,) = travel.branches("t")
    await travel.afork("t@0", {"messages": ["two"]})
    await travel.acheckout(original)
    travel.messages("t")
    assert sdk.operations() == ["branches", "fork", "checkout", "messages"]


async def test_a_stores_calls_are_named_for_what_they_do(store, sdk):
    store.put(("a",), "k", {"n": 1})
    assert (await store.aget(("a",), "k")).value == {"n": 1}
    await store.asearch(("a",))
    store.list_namespaces()
    store.delete(("a",), "k")
    store.batch(PutOp(("a",), key, {}) for key in "xyz")
    assert (await store.abatch(ops=[GetOp(("a",), "x"), PutOp(("a",), "x", None)]))[0].key == "x"
    assert await store.adelete_namespace(("a",)) == 2
    sizes = [span.attributes.get("db.operation.batch.size") for span in sdk.spans()]
    assert sizes == [None] * 5 + [3, 2, None]
    names = "put,get,search,list_namespaces,delete,BATCH put,BATCH,delete_namespace"
    assert sdk.operations() == names.split(",")


def test_nothing_of_a_users_is_recorded_even_when_a_call_fails(saver, store, sdk):
    say(chat(saver), on("SECRET", user_id="SECRET"), "SECRET")
    saver.threads(filter={"user_id": "SECRET"})
    store.put(("SECRET",), "SECRET", {"SECRET": "SECRET"})
    store.search(("SECRET",), filter={"SECRET": "SECRET"})
    with pytest.raises(NotFoundError, match="SECRET"):
        saver.pin("no SECRET")
    failed = sdk.spans()[-1]
    assert failed.status.status_code == trace.StatusCode.ERROR
    assert failed.attributes["error.type"] == "langgraph_aerospike.errors.NotFoundError"
    assert dict(failed.attributes) in [dict(point.attributes) for point in sdk.points(DURATION)]
    exported = [*(span.to_json() for span in sdk.spans()), sdk.reader.get_metrics_data().to_json()]
    assert "SECRET" not in "".join(exported)


def test_bytes_and_cache_hits_are_counted(backend, sdk):
    writer, reader, parts = backend.open(), backend.open(), backend.layout.parts
    put(writer, on(), {"file": noise(300_000)})
    assert 300_000 < sdk.total("io", "transmit") < 330_000
    assert sdk.total("io", "receive") == 0
    before = sdk.total("cache.lookups", parts, "hit")
    reader.get_tuple(on())
    missed = sdk.total("cache.lookups", parts, "miss")
    assert 300_000 < sdk.total("io", "receive") < 330_000
    assert (missed, sdk.total("cache.lookups", parts, "hit")) == (len(backend.parts()), before)
    received = sdk.total("io", "receive", parts)
    reader.get_tuple(on())
    assert sdk.total("cache.lookups", parts, "hit") == before + missed
    assert sdk.total("io", "receive", parts) == received


def test_a_commit_that_loses_to_another_writer_is_counted(backend, sdk):
    one, other = backend.open(), backend.open()
    put(one, on())
    put(other, on())
    assert sdk.total("conflicts") == 0
    put(one, on())
    assert sdk.total("conflicts", backend.layout.maps) == 1


def test_retries_and_refusals_have_the_servers_code(server, sdk, monkeypatch):
    saver, busy = server.open(), max(codes.BUSY)
    connection, failures = engine_of(saver)._connection, [codes.FORBIDDEN, busy, busy]

    class Failing:
        def get(self, *arguments):
            raise AerospikeError(failures.pop(), "as the test says")

    with monkeypatch.context() as patch:
        patch.setattr(connection, "_client", Failing())
        with pytest.raises(RefusedError):
            saver.get_tuple(on())
    assert sdk.total("retries", str(busy)) == sdk.total("retries") == 2
    assert sdk.spans()[0].attributes["db.response.status_code"] == str(codes.FORBIDDEN)


LATE_SDK = """
from langgraph_aerospike import AerospikeSaver
saver = AerospikeSaver.from_conn_string("embedded:///threads.db")
saver.threads()
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
saver.ping()
"""
NO_API = """
import sys
sys.modules["opentelemetry"] = None
"""
OLD_API = """
from opentelemetry import metrics
from opentelemetry.sdk import metrics as sdk
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
def create_histogram(self, name, unit="", description=""): ...
metrics.Meter.create_histogram = sdk.Meter.create_histogram = create_histogram
metrics.set_meter_provider(sdk.MeterProvider([InMemoryMetricReader()]))
"""
LIST_THREADS = """
from langgraph_aerospike import AerospikeSaver
print(AerospikeSaver.from_conn_string("embedded:///threads.db").threads())
"""


def printed_by(script, folder):
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def test_an_sdk_that_is_set_up_after_opening_gets_the_later_calls(tmp_path):
    printed = printed_by(LATE_SDK, tmp_path)
    assert printed.count("SpanKind.CLIENT") == printed.count('"ping langgraph_threads"') == 1


@pytest.mark.parametrize("api", [NO_API, OLD_API], ids=["none", "before 1.30"])
def test_the_saver_works_without_the_extras_api(tmp_path, api):
    assert printed_by(api + LIST_THREADS, tmp_path) == "[]\n"


async def test_a_cancelled_call_is_no_error(sdk):
    reached = asyncio.Event()

    async def embed(texts):
        reached.set()
        await asyncio.Event().wait()

    with AerospikeStore.from_conn_string("embedded://", index={"dims": 2, "embed": embed}) as store:
        call = asyncio.create_task(store.aput(("a",), "k", {"text": "x"}))
        await reached.wait()
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
    (span,), (point,) = sdk.spans(), sdk.points(DURATION)
    assert span.status.status_code is trace.StatusCode.UNSET
    assert "error.type" not in {**span.attributes, **point.attributes}


def test_the_bytes_of_queries_and_scans_are_counted(backend, saver, sdk):
    saver.setup()
    put(saver, on(), {"v": noise(50_000)})
    engine, layout = engine_of(saver), backend.layout
    stored = sum(len(bins["data"]) for bins in backend.parts().values())
    for query in (
        lambda: engine.find(layout.parts_by_map, layout.map_key("t"), ["data"]),
        lambda: list(engine.scan(layout.parts, ["data"])),
    ):
        before = sdk.total("io", "receive")
        query()
        assert sdk.total("io", "receive") - before == stored
