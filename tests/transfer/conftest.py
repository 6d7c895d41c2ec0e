"""The other savers that threads come from and go to, and a backup."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import pytest
from langgraph.checkpoint.aerospike import AerospikeSaver as TheirSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver

from tests.support import command
from tests.support.admin import Admin
from tests.support.backend import Backend
from tests.support.invariants import check_invariants
from tests.support.postgres import postgres


@dataclass
class Source:
    saver: object
    words: list
    fingerprint: object


@pytest.fixture(scope="session")
def postgres_url():
    with postgres() as url:
        yield url or pytest.skip("PostgreSQL is not installed")


@pytest.fixture(scope="session")
def their_saver(server_url, prefix):
    admin, sets = Admin(server_url), [f"{prefix}_their_{kind}" for kind in ("cp", "writes", "meta")]
    return TheirSaver(admin.client, admin.namespace, *sets), sets


@pytest.fixture
def from_postgres(postgres_url):
    with PostgresSaver.from_conn_string(postgres_url) as saver:
        saver.conn.execute("DROP SCHEMA public CASCADE")
        saver.conn.execute("CREATE SCHEMA public")
        saver.setup()
        yield Source(saver, [postgres_url], lambda: list(saver.list(None)))


@pytest.fixture
def from_sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db", check_same_thread=False)) as connection:
        yield Source(
            SqliteSaver(connection),
            [f"sqlite:///{tmp_path}/old.db"],
            lambda: list(connection.iterdump()),
        )


@pytest.fixture
def from_aerospike(server_url, their_saver):
    saver, sets = their_saver

    def records():
        return [record for name in sets for record in saver.client.query(saver.ns, name).results()]

    yield Source(saver, [server_url, "--sets", *sets[:2]], lambda: sorted(map(repr, records())))
    for key, _, _ in records():
        saver.client.remove(key)


@pytest.fixture
def from_memory():
    saver = InMemorySaver()
    return Source(saver, None, lambda: list(saver.list(None)))


@pytest.fixture
def backup(tmp_path, prefix):
    with Backend(f"embedded:///{tmp_path}/backup.db", prefix) as place:
        yield place
        check_invariants(place)


@pytest.fixture(params=["postgres", "sqlite"])
def other(request):
    return request.getfixturevalue(f"from_{request.param}")


@pytest.fixture
def cli(capsys, backend):
    return partial(command.run, capsys, backend)
