"""Opening a saver, and the errors on the way."""

import sqlite3
import traceback
from contextlib import closing
from datetime import timedelta

import aerospike
import certifi
import pytest

from langgraph_aerospike import (
    AerospikeSaver,
    RefusedError,
    UnavailableError,
    UnreadableError,
    UsageError,
)
from langgraph_aerospike.engines.url import parse_url
from tests.support.admin import Admin
from tests.support.command import run
from tests.support.graphs import on, put, values_of
from tests.support.servers import free_ports

SECRET = "hunter" + "2"


def refusal(kind, url, **options):
    with pytest.raises(kind) as caught:
        AerospikeSaver.from_conn_string(url, **options)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize(
    ("url", "cure"),
    [
        (None, "must start with"),
        ("127.0.0.1:3000", "must start with"),
        (f"postgres://ann:{SECRET}@127.0.0.1/test", "must start with"),
        (f"aerospike://ann:{SECRET}@127.0.0.1", "namespace is missing"),
        (f"aerospike://ann:{SECRET}/test", "host or port"),
        (f"aerospike://ann:a/{SECRET}?@#@127.0.0.1:99999/test", "host or port"),
        ("aerospike:///test", "host or port"),
        ("aerospike://127.0.0.1/a;b", "namespace is missing or malformed"),
        (f"aerospike://127.0.0.1/test?password={SECRET}", "Unknown URL option 'password'"),
        (f"aerospike://127.0.0.1/test?{SECRET}", "has no value"),
        ("aerospike://127.0.0.1/test?timeout=soon", "takes seconds"),
        ("aerospike://127.0.0.1/test?timeout=nan", "takes seconds"),
        ("aerospike://127.0.0.1/test?durable_delete=maybe", "one of: true"),
        ("aerospike://127.0.0.1/test?tls_cafile=ca.pem", "need the URL option tls_name"),
        ("embedded://file.db", "embedded:///relative.db"),
    ],
)
def test_a_malformed_url_names_the_cure_and_no_password(url, cure):
    assert cure in refusal(UsageError, url)


@pytest.mark.parametrize(
    "options",
    [
        {"prefix": "a b"},
        {"prefix": ""},
        {"ttl": 5},
        {"ttl": {"minutes": 5}},
        {"ttl": {"default_ttl": 0}},
        {"ttl": {"default_ttl": "5"}},
        {"ttl": {"refresh_on_read": True}},
        {"ttl": timedelta(milliseconds=10)},
        {"ttl": timedelta(days=4000)},
        {"timeout": 0},
        {"cache_size": -1},
        {"max_value_size": "1MB"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    assert next(iter(options)) in refusal(UsageError, "embedded://", **options)


def test_enterprise_settings_reach_the_client_config():
    address = parse_url(
        "aerospike://ann:p%40ss@a,[::1]:4333/ns?tls_name=db&tls_cafile=%2Fca.pem"
        "&auth_mode=external&durable_delete=true&timeout=2.5"
    )
    assert (address.namespace, address.timeout) == ("ns", 2.5)
    assert address.client_config == {
        "hosts": [("a", 3000, "db"), ("::1", 4333, "db")],
        "user": "ann",
        "password": "p@ss",
        "tls": {"enable": True, "cafile": "/ca.pem"},
        "policies": {
            "auth_mode": aerospike.AUTH_EXTERNAL,
            "batch_remove": {"durable_delete": True},
        },
    }
    assert "p@ss" not in repr(address)


def test_an_unreachable_server_is_named():
    (port,) = free_ports(1)
    message = refusal(UnavailableError, f"aerospike://ann:{SECRET}@127.0.0.1:{port}/test")
    assert f"127.0.0.1:{port}" in message
    assert "docker compose up" in message


def test_an_unknown_namespace_lists_the_known_ones(server):
    namespace = parse_url(server.url).namespace
    message = refusal(UsageError, server.url.replace(f"/{namespace}", "/nowhere"))
    assert "no namespace 'nowhere'" in message
    assert namespace in message


def test_a_bad_client_setting_is_named(server):
    assert "usrname" in refusal(UsageError, server.url, client_config={"usrname": "ann"})


def test_a_login_that_the_server_refuses_says_so(server):
    login = {"user": "ann", "password": SECRET}
    assert "user and password" in refusal(RefusedError, server.url, client_config=login)


def test_a_wrong_cluster_name_is_told_the_right_one(server):
    (name, *_) = Admin(server.url).info("cluster-name")
    message = refusal(UsageError, server.url, client_config={"cluster_name": "elsewhere"})
    assert f"is the cluster {name!r}, not 'elsewhere'" in message
    server.open(client_config={"cluster_name": name}).ping()
    nobody = f"aerospike://127.0.0.1:{free_ports(1)[0]}/test?cluster_name=elsewhere"
    assert "start a server" in refusal(UnavailableError, nobody)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("tls_name=db", "tls_name needs tls_cafile"),
        ("tls_name=db&tls_cafile=absent.pem", "cannot use its TLS files"),
        ("auth_mode=external", "auth_mode needs TLS"),
    ],
)
def test_tls_settings_that_cannot_work_are_named(options, cause):
    url = f"aerospike://ann:{SECRET}@127.0.0.1:{free_ports(1)[0]}/test?{options}"
    assert cause in refusal(UsageError, url)


def test_a_failed_handshake_is_told_from_an_absent_server(server):
    tls = {"tls": {"enable": True, "cafile": certifi.where()}}
    assert "TLS failed" in refusal(UnavailableError, server.url, client_config=tls)
    nobody = f"aerospike://127.0.0.1:{free_ports(1)[0]}/test"
    assert "start a server" in refusal(UnavailableError, nobody, client_config=tls)


@pytest.mark.parametrize(
    ("code", "cause"),
    [(93, "LDAP refused"), (90, "cannot ask LDAP"), (53, "auth_mode"), (56, "server's log")],
)
def test_a_login_that_only_enterprise_edition_can_refuse_is_explained(monkeypatch, code, cause):
    def client(config):
        raise aerospike.exception.ServerError(code, "Failed to connect")

    monkeypatch.setattr(aerospike, "client", client)
    assert cause in refusal(
        RefusedError, f"aerospike://ann:{SECRET}@127.0.0.1:{free_ports(1)[0]}/test"
    )


def test_community_edition_is_not_asked_for_what_it_lacks(server):
    if not server.engine.describe().is_community_edition:
        pytest.skip("this server has these features")
    url = server.url + ("&" if "?" in server.url else "?") + "durable_delete=true"
    assert "Community Edition, which has no durable_delete" in refusal(UsageError, url)
    compress = {"policies": {"operate": {"compress": True}}}
    assert "has no compress" in refusal(UsageError, server.url, client_config=compress)


def test_a_callers_client_stays_open(server):
    admin = Admin(server.url)
    with AerospikeSaver(admin.client, admin.namespace, prefix=server.prefix) as saver:
        put(saver, on(), {"n": 1})
    assert admin.client.is_connected()
    assert values_of(server.open().get_tuple(on())) == {"n": 1}


def test_a_url_in_place_of_a_client_points_to_from_conn_string():
    with pytest.raises(UsageError, match="from_conn_string"):
        AerospikeSaver("aerospike://127.0.0.1/test", "test")


def test_indexes_are_created_once(backend, monkeypatch):
    backend.open().setup()
    ready = backend.engine.describe().indexes
    assert all(ready[index.name] for index in backend.layout.indexes)
    monkeypatch.setattr(type(backend.engine), "create_index", lambda *_: pytest.fail("created"))
    backend.open()


def test_prefixes_share_nothing(backend):
    first, second = backend.open(), backend.open(prefix=backend.prefix + "_other")
    put(first, on(), {"n": 1}, user_id="c1", run_id="r")
    assert second.get_tuple(on()) is None
    assert (list(second.list(None)), second.threads(filter={"user_id": "c1"})) == ([], [])
    second.delete_thread("t")
    second.delete_for_runs(["r"])
    second.sweep()
    assert values_of(first.get_tuple(on())) == {"n": 1}


async def test_a_closed_saver_says_so(backend):
    async with backend.open() as saver:
        await saver.asetup()
    with pytest.raises(UsageError, match="closed"):
        saver.get_tuple(on())
    with pytest.raises(UsageError, match="closed"):
        await saver.aget_tuple(on())


def test_embedded_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with AerospikeSaver.from_conn_string("embedded:///a.db") as saver:
        put(saver, on())
    with AerospikeSaver.from_conn_string(f"embedded:///{tmp_path}/a.db") as saver:
        assert saver.get_tuple(on())
    with AerospikeSaver.from_conn_string("embedded://") as saver:
        assert saver.get_tuple(on()) is None
    assert "folder must exist" in refusal(RefusedError, "embedded:///no/such/a.db")
    (tmp_path / "notes.txt").write_text("not a database " * 100)
    assert "Name another file" in refusal(UnreadableError, "embedded:///notes.txt")


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TABLE users (name)",
        "CREATE TABLE records (id, title)",
        "PRAGMA journal_mode = WAL; CREATE TABLE checkpoints (thread_id)",
        "PRAGMA application_id = 7",
    ],
)
def test_another_programs_file_is_refused_and_unchanged(embedded, tmp_path, capsys, script):
    (folder := tmp_path / "app").mkdir()
    with closing(sqlite3.connect(folder / "app.db")) as db:
        db.executescript(script)
    before, url = (folder / "app.db").read_bytes(), f"embedded:///{folder}/app.db"
    assert "another program's" in refusal(UsageError, url)
    for command in ("threads", "doctor"):
        outcome = run(capsys, embedded, command, "--url", url)
        assert (outcome.code, "another program's" in " ".join(outcome.err.split())) == (2, True)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {"app.db": before}
