"""The savers under test. Each keeps to tables or sets that carry the run's name."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import aerospike
import psycopg
import pymongo
from langgraph.checkpoint.aerospike import AerospikeSaver as TheirSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from langgraph_aerospike import AerospikeSaver, guard
from tests.support.admin import Admin
from tests.support.backend import forget_threads
from tests.support.keys import KEY


class Contender:
    label = "InMemory"
    server: str | None = None
    saver: Any

    def __init__(self, url: str, name: str) -> None:
        self.saver = InMemorySaver()

    @asynccontextmanager
    async def async_saver(self) -> AsyncIterator[Any]:
        yield self.saver

    def served(self, graph: Any) -> Any:
        return graph

    def before_turn(self) -> None:
        pass

    def stored_bytes(self) -> int | None:
        return None

    def drop(self) -> None:
        pass


class Ours(Contender):
    label = "This saver"
    server = "aerospike"
    options: tuple[tuple[str, Any], ...] = ()

    def __init__(self, url: str, name: str) -> None:
        self.prefix = f"{name}_{type(self).__name__.lower()}"
        self.admin = Admin(url)
        self.saver = AerospikeSaver.from_conn_string(url, prefix=self.prefix, **dict(self.options))
        self.saver.setup()

    def stored_bytes(self) -> int:
        return self.admin.stored_bytes(self.prefix)

    def drop(self) -> None:
        self.admin.drop(self.prefix)


class Uncached(Ours):
    label = "This saver, no cache"
    options = (("cache_size", 0),)


class Cold(Ours):
    label = "This saver, new to the thread"

    def before_turn(self) -> None:
        forget_threads(self.saver)


class Encrypted(Ours):
    label = "This saver, encrypted"
    options = (("encryption_keys", [KEY]),)


class Guarded(Ours):
    """Its tool is not declared repeatable, which is the most that a guard can cost."""

    label = "This saver, guarded"

    def served(self, graph: Any) -> Any:
        return guard(graph, name="bench")


class Theirs(Ours):
    label = "Aerospike's own"

    def __init__(self, url: str, name: str) -> None:
        self.prefix = f"{name}_theirs"
        self.admin = Admin(url)
        sets = [f"{self.prefix}_{kind}" for kind in ("cp", "writes", "meta")]
        self.saver = TheirSaver(aerospike.client(self.admin.config), self.admin.namespace, *sets)


class _OneRequestEach(InMemorySaver):
    """Makes one bare request for each load and each checkpoint. Async runs do so on a pool."""

    def __init__(self, client: Any, key: tuple[str, str, str]) -> None:
        super().__init__()
        self._read, self._write = partial(client.get, key), partial(client.put, key, {"n": 1})
        self._write()

    def get_tuple(self, config: Any) -> Any:
        self._read()
        return super().get_tuple(config)

    def put(self, *arguments: Any) -> Any:
        self._write()
        return super().put(*arguments)

    async def aget_tuple(self, config: Any) -> Any:
        return await asyncio.to_thread(self.get_tuple, config)

    async def aput(self, *arguments: Any) -> Any:
        return await asyncio.to_thread(self.put, *arguments)


class Limit(Ours):
    """The least that a saver on a server could cost."""

    label = "Limit"

    def __init__(self, url: str, name: str) -> None:
        self.prefix = f"{name}_limit"
        self.admin = Admin(url)
        key = (self.admin.namespace, f"{self.prefix}_bare", "key")
        self.saver = _OneRequestEach(self.admin.client, key)


class Postgres(Contender):
    label = "Postgres"
    server = "postgres"

    def __init__(self, url: str, name: str) -> None:
        self.url, self.schema = url, name
        self.settings: dict[str, Any] = {
            "autocommit": True,
            "prepare_threshold": 0,
            "row_factory": dict_row,
            "options": f"-c search_path={name}",
        }
        self.connection: Any = psycopg.connect(url, **self.settings)
        self.connection.execute(f"CREATE SCHEMA IF NOT EXISTS {name}")
        self.saver = PostgresSaver(self.connection)
        self.saver.setup()

    @asynccontextmanager
    async def async_saver(self) -> AsyncIterator[Any]:
        async with AsyncConnectionPool(
            self.url, min_size=8, kwargs=self.settings, open=False
        ) as pool:
            await pool.wait()
            yield AsyncPostgresSaver(pool)

    def stored_bytes(self) -> int:
        query = (
            "SELECT sum(pg_total_relation_size(oid)) AS size FROM pg_class "
            "WHERE relkind = 'r' AND relnamespace = %s::regnamespace"
        )
        return int(self.connection.execute(query, [self.schema]).fetchone()["size"])

    def drop(self) -> None:
        self.connection.execute(f"DROP SCHEMA {self.schema} CASCADE")


class Mongo(Contender):
    label = "MongoDB"
    server = "mongodb"

    def __init__(self, url: str, name: str) -> None:
        self.client: Any = pymongo.MongoClient(url)
        self.name = name
        self.saver = MongoDBSaver(self.client, name)

    def stored_bytes(self) -> int:
        self.client.admin.command("fsync")
        sizes = self.client[self.name].command("dbStats", freeStorage=1)
        return int(sizes["totalSize"] - sizes["totalFreeStorageSize"])

    def drop(self) -> None:
        self.client.drop_database(self.name)


PEERS = (Theirs, Postgres, Mongo, Contender)
