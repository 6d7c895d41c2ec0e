"""What only a new process shows: the first turn with empty caches, and peak memory."""

import gc
import multiprocessing
import os
import random
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.contenders import Contender, Ours, Theirs
from benchmarks.graphs import TURN, Chat, counter, new_thread
from benchmarks.tables import figure, ratio, size, table
from benchmarks.text import english
from benchmarks.workloads import talk
from langgraph_aerospike import AerospikeSaver

_COLD_ROUNDS = 21
_MEGABYTE = 10**6


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def _first_turn(kind: type[Contender], url: str, name: str, chat_args: Any, text: str) -> float:
    chat = Chat(kind(url, name).saver, *chat_args)
    gc.collect()
    started = time.perf_counter()
    state = chat.turn(text)
    elapsed = time.perf_counter() - started
    assert chat.is_whole(state)
    return 1000 * elapsed


def _opening(kind: type[Contender], url: str, name: str, prefix: str) -> float:
    started = time.perf_counter()
    AerospikeSaver.from_conn_string(url, prefix=prefix) if kind is Ours else kind(url, name)
    return 1000 * (time.perf_counter() - started)


def cold(contenders: Sequence[Contender], urls: Mapping[str, str], name: str) -> str:
    remote = [c for c in contenders if c.server]
    start = 200 - _COLD_ROUNDS // 2
    configs = {c: talk(Chat(c.saver), start).config for c in remote}
    times: dict[str, list[float]] = {c.label: [] for c in remote}
    for turn in range(start, start + _COLD_ROUNDS):
        for c in random.sample(remote, len(remote)):
            arguments = (
                type(c),
                urls[c.server],
                name,
                (configs[c], turn),
                english(turn * TURN, TURN),
            )
            times[c.label].append(_in_new_process(_first_turn, *arguments))
    medians = {label: median(found) for label, found in times.items()}
    opening = {
        c.label: median(
            _in_new_process(_opening, type(c), urls["aerospike"], name, c.prefix) for _ in range(3)
        )
        for c in remote
        if isinstance(c, Ours)
    }
    share = ratio(medians[Ours.label] / medians[Theirs.label])
    rows = [
        ["First turn of the 200-turn chat", *map(figure, medians.values()), share],
        ["Opening the saver", *(figure(opening[x]) if x in opening else "" for x in medians), ""],
    ]
    return table(["Milliseconds, in a new process", *medians, "Share of Aerospike's own"], rows)


def _resident(field: str) -> int:
    return 1024 * int(re.findall(field + r":\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _peak(work: Callable[..., None], url: str, options: dict[str, Any], config: Any) -> int:
    with AerospikeSaver.from_conn_string(url, **options) as saver:
        counter(saver).invoke({"n": 0, "until": 1}, new_thread())
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
        before = _resident("VmRSS")
        work(saver, config)
        return _resident("VmHWM") - before


def peak_growth(work: Callable[..., None], url: str, options: dict[str, Any], config: Any) -> int:
    return _in_new_process(_peak, work, url, options, config)


def _list_all(saver: AerospikeSaver, config: Any) -> None:
    assert sum(1 for _ in saver.list(config)) == 20_000


def _save_large(saver: AerospikeSaver, config: Any) -> None:
    state = {"n": 0, "until": 1, "document": os.urandom(100 * _MEGABYTE)}
    counter(saver).invoke(state, config, durability="sync")


def _load_large(saver: AerospikeSaver, config: Any) -> None:
    assert len(counter(saver).get_state(config).values["document"]) == 100 * _MEGABYTE


def _many_threads(saver: AerospikeSaver, config: Any) -> None:
    graph = counter(saver)
    for _ in range(10_000):
        state = {"n": 0, "until": 1, "document": os.urandom(10_000)}
        assert graph.invoke(state, new_thread(), durability="sync")["n"] == 1


def memory(ours: Ours, url: str) -> str:
    long, large = new_thread(), new_thread()
    counter(ours.saver).invoke({"n": 0, "until": 19_998}, long)
    cases = [
        ("Listing 20,000 checkpoints", _list_all, long, 64),
        ("Listing 20,000 checkpoints", _list_all, long, 0),
        ("A run with a 100 MB value, the value included", _save_large, large, 64),
        ("Loading that value", _load_large, large, 64),
        ("10,000 threads of 10 KB", _many_threads, None, 64),
        ("10,000 threads of 10 KB", _many_threads, None, 8),
    ]
    rows = []
    for title, work, config, cache in cases:
        options = {"prefix": ours.prefix, "cache_size": cache * 2**20}
        rows.append([title, f"{cache} MiB", size(peak_growth(work, url, options, config))])
    return table(["Work", "`cache_size`", "Peak growth of resident memory"], rows)
