"""Connections that stall or are cut, and servers that refuse."""

import asyncio
import logging
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptWrite

from langgraph_aerospike import RefusedError, UnavailableError, UsageError
from tests.support.admin import Admin
from tests.support.backend import Backend, before_next, count_calls, engine_of
from tests.support.graphs import contents, noise, on, put, put_chain, values_of
from tests.support.servers import url_of

TIMEOUT = 0.6


@pytest.fixture
def remote(direct, proxy, connect):
    return lambda **options: connect(url_of(proxy.port), prefix=direct.prefix, **options)


def calls_on(saver):
    return [
        lambda: saver.get_tuple(on()),
        lambda: list(saver.list(on())),
        lambda: list(saver.list(None)),
        lambda: put(saver, on(), {"secret": "secret value"}),
        lambda: put(saver, on("large"), {"v": noise(100_000)}),
        lambda: saver.put_writes(on(checkpoint_id="1"), [("a", 1)], "task"),
        lambda: saver.get_delta_channel_history(config=on(), channels=["a"]),
        lambda: saver.threads(filter={"user_id": "secret user"}),
        lambda: saver.copy_thread("t", os.urandom(4).hex()),
        lambda: saver.prune(["t"], keep_last=99),
        lambda: saver.delete_for_runs(["run"]),
        lambda: saver.delete_thread("secret thread"),
        lambda: saver.pin("t"),
        saver.sweep,
        saver.setup,
    ]


@pytest.mark.parametrize("fault", ["stall", "cut"])
def test_every_call_raises_and_then_recovers(proxy, remote, caplog, fault):
    saver = remote(timeout=TIMEOUT)
    put_chain(saver, on(), 30)
    put(saver, on("large"))
    caplog.set_level(logging.DEBUG, "langgraph_aerospike")
    if fault == "stall":
        proxy.flowing.clear()
    else:
        proxy.refusing = True
        proxy.cut()
    with ThreadPoolExecutor(16) as pool:
        errors = [future.exception() for future in [pool.submit(call) for call in calls_on(saver)]]
    assert {type(error) for error in errors} == {UnavailableError}
    assert all(
        f"127.0.0.1:{proxy.port} did not serve a request within 0.6 s" in str(e) for e in errors
    )
    assert not any("\n" in str(error) for error in errors)
    proxy.refusing = False
    proxy.flowing.set()
    # The client looks for a lost node once a second, which outlasts this short deadline.
    time.sleep(2)
    for call in calls_on(saver):
        call()
    assert "Retrying a request" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.slow_fault
def test_every_call_is_unavailable_once_the_client_has_dropped_the_server(start, connect):
    (node,) = start()
    saver = connect(node.url, timeout=TIMEOUT)
    put(saver, on())
    node.kill()
    while engine_of(saver)._connection.client().get_node_names():
        time.sleep(0.1)
    for call in [*calls_on(saver), saver.rekey]:
        with pytest.raises(UnavailableError):
            call()


async def test_calls_queued_behind_a_stall_do_not_each_wait_out_a_deadline(proxy, remote):
    # Long enough for a busy machine to queue them all first.
    saver = remote(timeout=4 * TIMEOUT)
    config = put(saver, on())
    calls = count_calls(saver)
    proxy.flowing.clear()
    writes = [saver.aput_writes(config, [("n", n)], str(n)) for n in range(200)]
    reads = [saver.aget_tuple(on(n)) for n in range(200)]
    errors = await asyncio.gather(*writes, *reads, return_exceptions=True)
    assert {type(error) for error in errors} == {UnavailableError}
    # One request for each of the 32 readers and the writer. The writer's need not be a swap:
    # it reads again if a connection breaks while it is staging.
    assert calls["swap"] <= 1
    assert calls.total() <= 32 + 1


def test_a_short_outage_goes_unnoticed_but_for_the_log(proxy, remote, caplog):
    saver = remote()
    config = put(saver, on())
    caplog.set_level(logging.INFO, "langgraph_aerospike")
    proxy.refusing = True
    proxy.cut()
    threading.Timer(0.5, setattr, (proxy, "refusing", False)).start()
    assert saver.get_tuple(put(saver, config, {"v": noise(50_000)}))
    assert [record.levelname for record in caplog.records][:2] == ["WARNING", "INFO"]


@pytest.mark.parametrize("overtaken", [False, True])
@pytest.mark.parametrize("lost", [b"state", b"data"], ids=["commit", "upload"])
def test_a_write_whose_answer_is_lost_lands_once(direct, proxy, remote, lost, overtaken):
    saver, other = remote(), direct.open()
    first = put(saver, on(), {"log": _TranscriptWrite("log", 0, 0)}, "1")
    append = _TranscriptWrite("log", 0, 1, [_TranscriptEntry(1, "m", noise(50_000))])
    if overtaken:
        before_next(saver, "read", lambda: other.put_writes(first, [("n", 1)], "task"))
    proxy.drop_reply_to = lost
    put(saver, first, {"log": append}, "2")
    assert proxy.drop_reply_to is None
    assert other.threads()[0].checkpoints == len(contents(other)) == 2
    ref = values_of(other.get_tuple(on()))["log"]
    assert other.get_transcript(config=on(), ref=ref).entries == append.entries


def test_a_write_that_sets_the_revision_is_never_sent_twice(direct, proxy, remote):
    """One revision would then stand for two contents, and a stale cache would pass for current."""
    saver = remote()
    put(saver, on())
    engine, key = engine_of(saver), direct.layout.map_key("t")
    admin = Admin(direct.url)
    writes = admin.statistic("client_write_success")
    proxy.drop_reply_to = b"hold"
    assert not engine.overwrite(direct.layout.maps, key, {"tip": 7, "hold": 1})
    assert admin.statistic("client_write_success") == writes + 1


def test_a_copy_whose_answer_is_lost_is_no_conflict_with_itself(direct, proxy, remote):
    saver, other = remote(), direct.open()
    put(other, on())
    before_next(saver, "swap", lambda: before_next(saver, "read", lambda: put(other, on("copy"))))
    proxy.drop_reply_to = b"state"
    saver.copy_thread("t", "copy")
    assert len(contents(other, "copy")) == 2


def test_a_namespace_that_cannot_expire_says_so_and_its_default_ttl_is_ignored(start, connect):
    (node,) = start(edits={"nsup-period 1": "allow-ttl-without-nsup true\ndefault-ttl 1d"})
    with pytest.raises(UsageError, match="nsup-period"):
        connect(node.url, ttl=timedelta(days=1))
    with Backend(node.url, "lasting") as backend:
        saver = backend.open()
        put_chain(saver, put(saver, on(), {"v": noise(50_000)}, run_id="r"), 40)
        saver.copy_thread("t", "copy")
        saver.prune(["t"], keep_last=30)
        saver.delete_thread("copy")
        sets = (backend.layout.maps, backend.layout.parts)
        assert {
            record.ttl for name in sets for record in backend.engine.scan(name, ["format"])
        } == {-1}


@pytest.mark.slow_fault
def test_a_full_server_says_so_and_is_not_asked_again(steady_node, direct, caplog):
    saver, admin = direct.open(), Admin(steady_node.url)
    first = put(saver, on(), {"v": noise(50_000)})

    def set_memory_limit(percent, *, full):
        admin.info(f"set-config:context=namespace;id=test;stop-writes-sys-memory-pct={percent}")
        while direct.engine.describe().accepts_writes == full:
            time.sleep(0.1)

    set_memory_limit(1, full=True)
    calls = count_calls(saver)
    with pytest.raises(RefusedError, match="the server is full"):
        put(saver, first, {"v": noise(50_000, 1)})
    assert (calls, caplog.records) == ({"write_many": 1}, [])
    assert saver.get_tuple(on()).config == first
    set_memory_limit(90, full=False)
    assert saver.get_tuple(put(saver, first, {"v": noise(50_000, 1)}))
