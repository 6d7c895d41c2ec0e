"""The store, beside PostgresStore with pgvector and Aerospike's own store."""

import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from itertools import count, pairwise, product

import aerospike
import numpy
import psycopg
from langgraph.store.aerospike import AerospikeStore as TheirStore
from langgraph.store.base import BaseStore, PutOp
from langgraph.store.postgres import PostgresStore

from benchmarks import network
from benchmarks.tables import figure, ratio, table
from langgraph_aerospike import AerospikeStore
from langgraph_aerospike.engines.url import parse_url
from langgraph_aerospike.memory.memories import PREFIX_SUFFIX
from tests.support.admin import Admin

SECTIONS = ("store", "store-network", "store-namespaces", "store-largest")
DIMS = 384
SIZES = (50, 1000, 10_000)
ROUNDS, CALLS_A_ROUND, SECONDS_A_ROUND = 10, 50, 0.2
Call = Callable[[BaseStore, int], object]


def vector(text: str) -> list[float]:
    return numpy.random.default_rng(int(text.split()[1])).normal(size=DIMS).tolist()


ready_vector = cache(vector)
"""For the timed calls, so that the model's own time is left out."""


def index(embed: Callable[[str], list[float]] = ready_vector) -> dict:
    return {"dims": DIMS, "embed": lambda texts: list(map(embed, texts)), "fields": ["text"]}


def memory(n: int) -> dict:
    text = f"Memory {n} says that the customer prefers deliveries after six, at the side door."
    return {"text": text, "topic": f"topic {n % 100}", "stars": n % 5}


def space(size: int) -> tuple[str, ...]:
    return "users", f"u{size}", "memories"


def fill(store: BaseStore, size: int, namespace: tuple[str, ...] | None = None) -> None:
    # Small namespaces grow as an agent's do, which leaves their pages less tidy than an import.
    at_once = 1 if size <= 1000 else 500
    for start in range(0, size, at_once):
        numbers = range(start, min(size, start + at_once))
        store.batch([PutOp(namespace or space(size), f"m{n}", memory(n)) for n in numbers])


def all_pages(store: BaseStore, _: int) -> list:
    return [
        i for at in range(0, 1000, 100) for i in store.search(space(1000), limit=100, offset=at)
    ]


def by_meaning(size: int) -> Call:
    return lambda store, n: store.search(space(size), query=f"query {10**6 + n % 10}")


def put(store: BaseStore, n: int) -> list:
    store.put(("users", "writer", "memories"), f"new {next(_keys)}", memory(n))
    return []


_keys = count()
CALLS: dict[str, tuple[Call, int]] = {
    "get": (lambda store, n: [store.get(space(1000), f"m{n * 37 % 1000}").key], 1),
    "put, with a vector": (put, 0),
    "filter, 10 of 1,000": (
        lambda s, n: s.search(space(1000), filter={"topic": f"topic {n % 100}"}),
        10,
    ),
    "all 1,000, in pages of 100": (all_pages, 1000),
    **{f"vector search of {size:,}": (by_meaning(size), 10) for size in SIZES},
    "vector search of 50, by a shorter prefix": (
        lambda store, n: store.search(space(50)[:2], query=f"query {10**6 + n % 10}"),
        10,
    ),
}


def milliseconds(
    contenders: Sequence[Iterator[BaseStore]], call: Call, results: int
) -> list[float]:
    """Return each one's mean. A median would hide the puts that fold the log.

    They take turns, because a machine's speed drifts by more than they differ.
    """
    times: list[list[float]] = [[] for _ in contenders]
    for _, (stores, taken) in product(range(ROUNDS), zip(contenders, times, strict=True)):
        deadline = time.monotonic() + SECONDS_A_ROUND
        for _ in range(CALLS_A_ROUND):
            store, started = next(stores), time.perf_counter()
            found = call(store, len(taken) % 200)
            taken.append(time.perf_counter() - started)
            assert len(found) == results, f"{type(store).__name__} gave {len(found)} results"
            if time.monotonic() > deadline:
                break
    return [1000 * statistics.mean(taken) for taken in times]


def warm(store: BaseStore, call: Call) -> Iterator[BaseStore]:
    call(store, 0)
    while True:
        yield store


def cold(client: aerospike.Client, url: str, prefix: str) -> Iterator[BaseStore]:
    """Yield stores with empty caches, on a client that is connected already."""
    while True:
        with AerospikeStore(
            client, parse_url(url).namespace, prefix=prefix, index=index()
        ) as store:
            yield store


@contextmanager
def opened(url: str, postgres_url: str, prefix: str) -> Iterator[tuple]:
    address = parse_url(url)
    exact = {**index(), "ann_index_config": {"kind": "flat"}}
    with (
        closing(aerospike.client(address.client_config)) as client,
        AerospikeStore.from_conn_string(url, prefix=prefix, index=index()) as ours,
        PostgresStore.from_conn_string(postgres_url, index=exact) as in_postgres,
    ):
        ours.setup()
        in_postgres.setup()
        yield ours, in_postgres, TheirStore(client, address.namespace, f"{prefix}_theirs")


def load(url: str, postgres_url: str, prefix: str) -> None:
    with opened(url, postgres_url, prefix) as (ours, in_postgres, theirs):
        for store in (ours, in_postgres, theirs):
            fill(store, 1000, ("users", "writer", "memories"))
            for size in SIZES:
                fill(store, size)
        in_postgres.conn.execute("ANALYZE")
        for n in range(10):
            best = [[item.key for item in by_meaning(1000)(s, n)] for s in (ours, in_postgres)]
            assert best[0] == best[1], "the two exact searches disagree"


def speed(url: str, postgres_url: str, prefix: str) -> str:
    rows = []
    with opened(url, postgres_url, prefix) as (ours, in_postgres, theirs):
        for name, (call, results) in CALLS.items():
            warmed = [ours, in_postgres] + [theirs] * (not name.startswith("vector"))
            with closing(cold(theirs.client, url, prefix)) as new:
                contenders = [new, *(warm(store, call) for store in warmed)]
                when_new, when_warm, base, *own = milliseconds(contenders, call, results)
            row = [name, figure(base), figure(*own) if own else "none"]
            for taken in (when_warm, when_new):
                row += [figure(taken), ratio(taken / base)]
            rows.append(row)
    peers = ["Milliseconds", "Postgres", "Aerospike's own"]
    share = "Share of Postgres"
    return table([*peers, "This store", share, "This store, empty cache", share], rows)


USER_CALLS: dict[str, tuple[Call, int]] = {
    "`list_namespaces` of one user": (
        lambda store, n: store.list_namespaces(prefix=("many", f"u{n * 37}")),
        1,
    ),
    'The same, as `("*", user)`': (
        lambda store, n: store.list_namespaces(prefix=("*", f"u{n * 37}")),
        1,
    ),
    "`search` under one user": (lambda store, n: store.search(("many", f"u{n * 37}")), 1),
    "`search` under all users": (lambda store, _: store.search(("many",)), 10),
    "`search(())`": (lambda store, _: store.search(()), 10),
    "`list_namespaces()`, a page of 100": (lambda store, _: store.list_namespaces(), 100),
    "The viewer's page of 36 users": (
        lambda store, _: store.list_namespaces(prefix=("many",), max_depth=2, limit=37),
        37,
    ),
}


def add_users(store: BaseStore, users: range) -> None:
    for start in users[::1000]:
        some = range(start, start + 1000)
        store.batch(PutOp(("many", f"u{n}", "memories"), "k", memory(n)) for n in some)


def times_among_users(store: BaseStore) -> list[str]:
    return [figure(*milliseconds([warm(store, call)], call, n)) for call, n in USER_CALLS.values()]


def among_users(url: str, prefix: str, sizes: Sequence[int]) -> str:
    columns = []
    with AerospikeStore.from_conn_string(url, prefix=prefix) as store:
        for done, size in pairwise([0, *sizes]):
            add_users(store, range(done, size))
            columns.append(times_among_users(store))
    header = ["Milliseconds", *(f"{size:,} namespaces" for size in sizes)]
    return table(header, zip(USER_CALLS, *columns, strict=True))


def largest(url: str, prefix: str, size: int) -> str:
    call, rows = by_meaning(size), []
    for megabytes in (64, 256):
        options = {"prefix": prefix, "index": index(), "cache_size": megabytes * 2**20}
        with AerospikeStore.from_conn_string(url, **options) as store:
            tracemalloc.start()
            call(store, 0)
            held = [figure(count / 2**20) for count in tracemalloc.get_traced_memory()]
            tracemalloc.stop()
            (taken,) = milliseconds([warm(store, call)], call, 10)
        rows.append([f"`cache_size` of {megabytes} MiB", figure(taken), *held])
    return table([f"Vector search of {size:,}", "Milliseconds", "MiB kept", "MiB at peak"], rows)


def has_pgvector(postgres_url: str) -> bool:
    with psycopg.connect(postgres_url) as connection:
        query = "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"
        return bool(connection.execute(query).fetchall())


@contextmanager
def own_schema(postgres_url: str, name: str) -> Iterator[str]:
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
        try:
            # The extension may be installed in `public` already.
            option = f"options=-csearch_path%3D{name},public"
            yield postgres_url + ("&" if "?" in postgres_url else "?") + option
        finally:
            connection.execute(f"DROP SCHEMA {name} CASCADE")


def run(section: str, urls: Mapping[str, str], prefix: str) -> str:
    """Return a section's table, or nothing if a server that it needs is missing."""
    url = urls["aerospike"]
    with ExitStack() as stack:
        for name in (prefix, prefix + PREFIX_SUFFIX):
            stack.callback(Admin(url).drop, name)
        if section == "store-namespaces":
            return among_users(url, prefix, (10_000, 100_000))
        if section == "store-largest":
            with AerospikeStore.from_conn_string(url, prefix=prefix, index=index(vector)) as store:
                fill(store, 100_000)
            return largest(url, prefix, 100_000)
        if "postgres" not in urls or not has_pgvector(urls["postgres"]):
            print(f"Leaving out {section}: it needs PostgreSQL with pgvector.", file=sys.stderr)
            return ""
        both = [url, stack.enter_context(own_schema(urls["postgres"], prefix))]
        load(*both, prefix)
        if section == "store-network":
            both = [stack.enter_context(network.delayed(direct))[0] for direct in both]
        return speed(*both, prefix)
