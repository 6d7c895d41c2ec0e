"""The processor time and the calls that each saver adds to an agent's turn, on loopback."""

import _thread
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from multiprocessing import get_context
from statistics import median
from typing import Any
from unittest.mock import patch

from benchmarks import turns
from benchmarks.contenders import Contender, Guarded, Limit, Ours, Postgres, Theirs
from benchmarks.graphs import new_thread
from benchmarks.tables import figure, ratio, table
from benchmarks.text import english
from tests.support.agent import Agent

KINDS = (Limit, Theirs, Postgres, Ours, Guarded, Contender)
_COUNTED_CHATS = 7


@contextmanager
def _counting() -> Iterator[Callable[[], int]]:
    """Count the calls of all functions, built-in ones too, on all OS threads from now on."""
    calls, start = count(), _thread.start_new_thread

    def note(frame: object, event: str, argument: object) -> None:
        if event in ("call", "c_call"):
            next(calls)

    def start_counted(work: Callable[..., object], arguments: tuple[Any, ...]) -> int:
        return start(lambda: (sys.setprofile(note), work(*arguments)), ())

    threading.setprofile(note)
    sys.setprofile(note)
    with patch("_thread.start_new_thread", start_counted):
        yield lambda: next(calls)


def _calls_at_turn_3(kind: type[Contender], url: str, name: str) -> float:
    with _counting() as so_far:
        agent, counts = Agent((contender := kind(url, name)).saver, english), []
        agent.graph = contender.served(agent.graph)
        for _ in range(_COUNTED_CHATS):
            config = new_thread()
            for turn in (1, 2, 3):
                before = so_far()
                agent.graph.invoke(agent.question(turn), config)
            counts.append(so_far() - before)
    return median(counts)


def run(contenders: Sequence[Contender], urls: dict[str, str], name: str) -> str:
    labels = [contender.label for contender in contenders if contender.server]
    rows = []
    for title, found in turns.measure(contenders, {}).items():
        added = {label: found[label].cpu - found[Contender.label].cpu for label in labels}
        share = ratio(added[Ours.label] / added[Theirs.label])
        floor = figure(found[Contender.label].cpu)
        rows.append([title, floor, *(f"{added[label]:.1f}" for label in labels), share])
    # In processes of their own, because counting slows all that comes after it.
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        jobs = [(type(c), urls.get(c.server or "", ""), name) for c in contenders]
        counted = pool.starmap(_calls_at_turn_3, jobs, chunksize=1)
    calls = dict(zip((contender.label for contender in contenders), counted, strict=True))
    floor_calls = calls[Contender.label]
    cells = [figure(calls[label] - floor_calls) for label in labels]
    rows.append(["Calls in turn 3, sync", figure(floor_calls), *cells, ""])
    return table(["Added CPU ms", "InMemory's turn", *labels, "Share of Aerospike's own"], rows)
