"""Server settings that get in the saver's way, changed on a running server."""

import os
import time
from contextlib import contextmanager
from datetime import timedelta

import pytest

from langgraph_aerospike import RefusedError, UsageError
from langgraph_aerospike.engines.protocol import FOREVER, FullError, Guard, version_numbers
from langgraph_aerospike.locations.diagnosis import diagnose
from tests.support.admin import Admin
from tests.support.backend import Backend
from tests.support.graphs import noise, on, put, values_of


@pytest.fixture
def backend(steady_node):
    with Backend(steady_node.url, "settings") as backend:
        yield backend


@contextmanager
def setting(backend, name, value, usual, context="namespace;id=test"):
    admin = Admin(backend.url)
    assert admin.info(f"set-config:context={context};{name}={value}") == ["ok"]
    try:
        yield
    finally:
        admin.info(f"set-config:context={context};{name}={usual}")


def cures(backend):
    return " ".join(f"{f.detail} {f.cure}" for f in diagnose(backend.url, backend.prefix) if f.cure)


@pytest.mark.parametrize("limit", [20, 1])
def test_batches_shrink_to_the_servers_limit(backend, limit):
    state = {"v": noise(2_000_000)}
    with setting(backend, "batch-max-requests", limit, 0, "service"):
        put(backend.open(), on(), state)
        assert len(backend.parts()) > 20
        assert values_of(backend.open().get_tuple(on())) == state
        backend.open().delete_thread("t")
        assert backend.parts() == {}


def test_ignored_ttl_reductions_are_named(backend):
    if version_numbers(backend.engine.describe().version) < (8, 1):
        pytest.skip("the setting came with server 8.1")
    assert "apply-ttl-reductions" not in cures(backend)
    with setting(backend, "apply-ttl-reductions", "false", "true"):
        with pytest.raises(UsageError, match="apply-ttl-reductions"):
            backend.open(ttl=timedelta(days=1))
        assert "apply-ttl-reductions" in cures(backend)
        put(backend.open(), on())


@pytest.mark.parametrize(
    ("name", "value", "usual"),
    [
        ("write-commit-level-override", "master", "off"),
        ("read-consistency-level-override", "one", "off"),
        ("disable-write-dup-res", "true", "false"),
    ],
)
def test_an_override_of_the_savers_policies_is_named(backend, caplog, name, value, usual):
    with setting(backend, name, value, usual):
        backend.open()
        assert f"{name} {value}" in caplog.text
        assert f"{name} {value}" in cures(backend)


def test_a_write_cache_that_can_hold_on_to_most_of_the_file_is_named(backend):
    assert "post-write-cache" not in cures(backend)
    with setting(backend, "post-write-cache", "1G", "256M"):
        assert "100% of a data file Set post-write-cache" in cures(backend)


def test_a_set_at_its_limit_is_named(backend):
    for thread_id in "ab":
        put(backend.open(), on(thread_id))
    context = f"namespace;id=test;set={backend.layout.maps}"
    assert "stop-writes-count" not in cures(backend)
    with setting(backend, "stop-writes-count", 1, 0, context):
        assert f"no room in {backend.layout.maps}" in cures(backend)


def test_a_forbidden_ttl_is_not_taken_for_a_full_set(backend):
    with setting(backend, "nsup-period", 0, 1), pytest.raises(RefusedError, match="nsup") as caught:
        backend.engine.swap(backend.layout.maps, os.urandom(20), None, {"tip": 1}, {}, 60)
    assert caught.type is not FullError


@pytest.mark.slow_fault
def test_a_full_namespace_takes_a_guarded_removal(backend):
    engine, name, key = backend.engine, backend.layout.maps, os.urandom(20)

    def wait_until(accepts_writes):
        while engine.describe().accepts_writes != accepts_writes:
            time.sleep(0.1)

    engine.swap(name, key, None, {"tip": 1}, {}, FOREVER)
    with setting(backend, "stop-writes-sys-memory-pct", 1, 90):
        wait_until(accepts_writes=False)
        with pytest.raises(RefusedError, match="or delete threads") as caught:
            engine.overwrite(name, key, {"tip": 2})
        assert caught.type is FullError
        assert engine.remove(name, key, Guard("tip", 1))
    wait_until(accepts_writes=True)
