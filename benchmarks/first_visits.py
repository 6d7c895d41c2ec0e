"""The store's calls for one user's 50 memories, on a worker that has served only other users."""

import random
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from itertools import count
from statistics import mean, median

from langgraph.store.base import BaseStore, PutOp
from langgraph.store.postgres import PostgresStore

from benchmarks import memories, network
from benchmarks.memories import index, memory
from benchmarks.tables import figure, ratio, size, table
from langgraph_aerospike import AerospikeStore
from langgraph_aerospike.memory.memories import PREFIX_SUFFIX
from tests.support.admin import Admin

MEMORIES, USERS_A_ROW = 50, 30
Namespace = tuple[str, ...]
CALLS: dict[str, Callable[[BaseStore, Namespace], object]] = {
    "`get`": lambda store, user: store.get(user, "m7").value == memory(7),
    "`put`": lambda store, user: store.put(user, "new", memory(7)) is None,
    "Search by meaning": lambda store, user: store.search(user, query="m 7")[0].key == "m7",
    "Search by a shorter prefix": (
        lambda store, user: store.search(user[:2], query="m 7")[0].key == "m7"
    ),
}
_users = count()


def _opened(stack: ExitStack, urls: list[str], prefix: str, minutes: int | None) -> list[BaseStore]:
    ttl = {"default_ttl": minutes} if minutes else None
    exact = {**index(), "ann_index_config": {"kind": "flat"}}
    ours = AerospikeStore.from_conn_string(urls[0], prefix=prefix, index=index(), ttl=ttl)
    theirs = PostgresStore.from_conn_string(urls[1], index=exact, ttl=ttl)
    return [stack.enter_context(ours), stack.enter_context(theirs)]


def _rows(direct: list[str], prefix: str, minutes: int | None) -> list[list[str]]:
    users = {
        name: [("users", f"u{next(_users)}", "memories") for _ in range(USERS_A_ROW + 1)]
        for name in CALLS
    }
    rows = []
    with ExitStack() as stack:
        writers = _opened(stack, direct, prefix, minutes)
        for writer in writers:
            writer.setup()
            # One at a time, as an agent adds them.
            for n in range(MEMORIES):
                everyone = (user for some in users.values() for user in some)
                writer.batch(PutOp(user, f"m{n}", memory(n), ttl=minutes) for user in everyone)
        writers[1].conn.execute("ANALYZE")
        urls, meters = zip(*(stack.enter_context(network.delayed(u)) for u in direct), strict=True)
        workers = list(zip(_opened(stack, [*urls], prefix, minutes), meters, strict=True))
        for name, call in CALLS.items():
            samples: dict[BaseStore, list[tuple[float, ...]]] = {store: [] for store, _ in workers}
            for user in users[name]:
                for store, meter in random.sample(workers, 2):
                    before, started = meter(), time.perf_counter()
                    assert call(store, user), f"{type(store).__name__} got {name} wrong"
                    taken = 1000 * (time.perf_counter() - started)
                    traffic = (new - old for new, old in zip(meter(), before, strict=True))
                    samples[store].append((taken, *traffic))
            # The first user warms the worker up.
            ours, theirs = ([*zip(*found[1:], strict=True)] for found in samples.values())
            own, base = mean(ours[0]), mean(theirs[0])
            costs = [figure(median(ours[1])), size(median(ours[2]))]
            title = name + (", with a TTL" if minutes else "")
            rows.append([title, figure(base), figure(own), ratio(own / base), *costs])
    return rows


def run(urls: Mapping[str, str], prefix: str) -> str:
    if "postgres" not in urls or not memories.has_pgvector(urls["postgres"]):
        print("Leaving out store-cold: it needs PostgreSQL with pgvector.", file=sys.stderr)
        return ""
    with ExitStack() as stack:
        stack.callback(Admin(urls["aerospike"]).drop, prefix + PREFIX_SUFFIX)
        schema = stack.enter_context(memories.own_schema(urls["postgres"], prefix))
        direct = [urls["aerospike"], schema]
        rows = [row for minutes in (None, 24 * 60) for row in _rows(direct, prefix, minutes)]
    header = ["Milliseconds", "Postgres", "This store", "Share of Postgres", "Requests", "Moved"]
    return table(header, rows)
