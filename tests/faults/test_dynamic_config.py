"""The client's dynamic configuration file, which overrides the policy of each request."""

import json

import pytest

from langgraph_aerospike import AerospikeSaver, UsageError
from langgraph_aerospike.engines.protocol import FOREVER, Guard
from tests.support.admin import Admin
from tests.support.backend import engine_of
from tests.support.graphs import contents, noise, on, put, values_of
from tests.support.invariants import check_invariants
from tests.support.servers import url_of


@pytest.fixture
def configure(direct, tmp_path, monkeypatch):
    def write(section, setting, value):
        file = tmp_path / "client.yaml"
        # JSON is YAML too.
        file.write_text(json.dumps({"version": "1.0.0", "dynamic": {section: {setting: value}}}))
        monkeypatch.setenv("AEROSPIKE_CLIENT_CONFIG_URL", str(file))

    return write


@pytest.fixture
def resending(direct, proxy, configure, connect):
    configure("write", "max_retries", 2)
    return connect(url_of(proxy.port), prefix=direct.prefix)


def test_a_commit_that_the_client_resends_keeps_its_pages(direct, proxy, resending):
    config = on()
    for step in range(12):
        state = {"v": noise(1500, step)}
        proxy.drop_reply_to = b"state"
        config = put(resending, config, state)
        assert proxy.drop_reply_to is None
    assert direct.thread().tree.root
    assert len(contents(direct.open())) == 12
    assert values_of(direct.open().get_tuple(on())) == state
    check_invariants(direct)


def test_each_resent_write_lands_once_and_counts_as_a_disruption(direct, proxy, resending):
    engine, name, key = engine_of(resending), direct.layout.maps, b"twenty bytes of key."
    admin = Admin(direct.url)
    for write, expected in [
        (lambda: engine.swap(name, key, None, {"tip": 1}, {}, FOREVER), {"tip": 1}),
        (lambda: engine.swap(name, key, Guard("tip", 1), {"tip": 2}, {}, FOREVER), {"tip": 2}),
        (lambda: engine.overwrite(name, key, {"tip": 3}), {"tip": 3}),
    ]:
        disruptions, writes = engine.disruptions, admin.statistic("client_write_success")
        proxy.drop_reply_to = b"tip"
        assert not write()
        assert engine.disruptions == disruptions + 1
        assert admin.statistic("client_write_success") == writes + 1
        assert engine.read(name, key).bins == expected
    assert engine.overwrite(name, key, {"tip": 4})
    assert not engine.overwrite(name, bytes(20), {"tip": 4})
    disruptions, proxy.drop_reply_to = engine.disruptions, b"tip"
    assert not engine.remove(name, key, Guard("tip", 4))
    assert (engine.disruptions, engine.read(name, key)) == (disruptions + 1, None)


@pytest.mark.parametrize(
    ("section", "setting", "value"),
    [
        ("read", "read_mode_ap", "ONE"),
        ("read", "replica", "PREFER_RACK"),
        ("batch_read", "read_mode_ap", "ONE"),
        ("batch_read", "replica", "MASTER_PROLES"),
        ("query", "replica", "PREFER_RACK"),
        ("query", "expected_duration", "SHORT"),
        ("write", "timeout_delay", 3000),
        ("batch_write", "timeout_delay", 3000),
    ],
)
def test_an_override_that_can_lose_or_hide_writes_is_named(
    direct, configure, caplog, section, setting, value
):
    configure(section, setting, value)
    with pytest.raises(UsageError, match=f"sets {section}.{setting}, so"):
        direct.open()
    AerospikeSaver(Admin(direct.url).client, "test", prefix=direct.prefix).close()
    assert f"{section}.{setting}" in caplog.text


@pytest.mark.parametrize(
    ("section", "setting"),
    [
        ("batch_write", "send_key"),
        ("batch_delete", "send_key"),
        ("batch_delete", "durable_delete"),
        ("write", "durable_delete"),
    ],
)
def test_an_override_that_would_fail_later_is_refused(direct, configure, section, setting):
    configure(section, setting, True)
    with pytest.raises(UsageError, match=setting):
        direct.open()
