"""Many threads, large values, and what the server writes for a step."""

import os
import time
from collections.abc import Callable
from datetime import UTC, datetime
from statistics import median
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.types import ERROR

from benchmarks import fresh, network
from benchmarks.contenders import Ours
from benchmarks.graphs import TURN, Chat, counter, new_thread
from benchmarks.tables import figure, size, table
from benchmarks.text import english
from langgraph_aerospike import AerospikeSaver
from tests.support.backend import count_calls, intercept

THREADS = (10_000, 100_000)
IMAGES = (2, 8, 20)
_DELETED = 100
_FAILED_EVERY = 250


def _add_thread(saver: AerospikeSaver, number: int) -> None:
    config: Any = {"configurable": {"thread_id": str(number), "checkpoint_ns": ""}}
    metadata: Any = {"tenant": f"t{number % 5}", "user_id": f"c{number % 2000}"}
    saved = saver.put(config, empty_checkpoint(), metadata, {})
    if number % _FAILED_EVERY == _FAILED_EVERY - 1:
        saver.put_writes(saved, [(ERROR, RuntimeError("Declined."))], "task")


def _list_all(saver: AerospikeSaver, count: int) -> None:
    assert sum("tenant" in found.metadata for found in saver.list(None)) == count


def threads(ours: Ours, url: str) -> str:
    saver, written, rows = ours.saver, [], {}
    searcher = AerospikeSaver.from_conn_string(url, prefix=ours.prefix)
    calls, deleted = count_calls(searcher), 0

    def note(title: str, call: Callable[[], Any], expected: int, rounds: int = 11) -> None:
        times, records = [], []
        for _ in range(rounds):
            calls.clear()
            started = time.perf_counter()
            assert len(call()) == expected, title
            times.append(1000 * (time.perf_counter() - started))
            records.append(calls["found"] + calls["read"])
        rows.setdefault(title, []).append(f"{figure(median(times))}; {max(records):,}")

    def delete_oldest() -> list[str]:
        nonlocal deleted
        deleted += _DELETED
        return searcher.delete_threads(older_than=written[deleted - 1]).threads

    for count in THREADS:
        for number in range(len(written), count):
            _add_thread(saver, number)
            written.append(datetime.now(UTC))
        page, own = searcher.threads(limit=2000), min(20, count // 2000)
        for title, options, expected in [
            ("The newest 20", {}, 20),
            ("20 more, after the first 2,000", {"after": page[-1]}, 20),
            ("By tenant and user", {"filter": {"tenant": "t4", "user_id": "c1999"}}, own),
            ("20 that failed, as 1 in 250 has", {"status": "failed"}, 20),
        ]:
            note(title, lambda options=options: searcher.threads(**options, limit=20), expected)
        note(f"Deleting the oldest {_DELETED}", delete_oldest, _DELETED, rounds=5)
        options = {"prefix": ours.prefix, "cache_size": 0}
        peak = fresh.peak_growth(_list_all, url, options, count - deleted)
        rows.setdefault("Memory to list all, no cache", []).append(size(peak))
    header = ["Milliseconds; most records read", *(f"{count:,} threads" for count in THREADS)]
    return table(header, [[title, *cells] for title, cells in rows.items()])


def images(ours: Ours, url: str) -> str:
    rows = []
    with (
        network.delayed(url) as (distant, meter),
        AerospikeSaver.from_conn_string(distant, prefix=ours.prefix) as saver,
    ):
        chat, sent = Chat(saver), 0
        for count in IMAGES:
            while sent < count:
                sent, stored = sent + 1, ours.stored_bytes()
                photo = HumanMessage("A photo.", additional_kwargs={"image": os.urandom(2_000_000)})
                chat.graph.invoke({"messages": [photo]}, chat.config)
                chat.turns += 1
            stored, moved = ours.stored_bytes() - stored, []
            for _ in range(5):
                before = meter()[1]
                assert chat.is_whole(chat.turn(english(chat.turns * TURN, TURN)))
                moved.append(meter()[1] - before)
            rows.append([str(count), size(max(moved)), size(stored)])
    return table(["Images of 2 MB", "A text turn moves at most", "The last image stored"], rows)


def written_for_a_step(ours: Ours) -> str:
    """The server writes the whole thread record at each commit, and each part once."""
    steps, commits = 2000, []

    def note_size(name: str, call: Callable[[], Any], arguments: Any) -> Any:
        result = call()
        if name == "swap":
            commits.append(ours.admin.data_bytes(f"{ours.prefix}_threads"))
        return result

    intercept(ours.saver, note_size)
    counter(ours.saver).invoke({"n": 0, "until": steps}, new_thread(), durability="sync")
    written = sum(commits) + ours.admin.data_bytes(f"{ours.prefix}_parts")
    return (
        f"A small step stores {size(ours.stored_bytes() / steps)}, "
        f"and the server writes {size(written / steps)} for it."
    )
