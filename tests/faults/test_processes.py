"""Writers that are killed, that fork, and that race with upkeep in other processes."""

import random
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack
from datetime import timedelta

import pytest

from langgraph_aerospike import AerospikeSaver, ConflictError
from tests.faults.work import cargo_at, check_history, run_ledger
from tests.support.graphs import on, put, values_of
from tests.support.processes import processes, running
from tests.support.servers import ROOT


def write_ledger(url, prefix, until, started=None, ttl=None):
    with AerospikeSaver.from_conn_string(url, prefix=prefix, ttl=ttl) as saver:
        if started:
            started.set()
        assert run_ledger(saver, "t", until) == until


def test_a_writer_killed_at_random_leaves_whole_state(backend):
    rng, reached = random.Random(0), []
    watcher = backend.open()

    def position():
        found = watcher.get_tuple(on())
        return values_of(found).get("n", 0) if found else 0

    for attempt in range(12):
        started, before = processes.Event(), position()
        with running(write_ledger, backend.url, backend.prefix, 600, started):
            started.wait()
            # Every other writer first gets further, however busy the machine is.
            while attempt % 2 and position() == before:
                time.sleep(0.01)
            time.sleep(rng.uniform(0.03, 0.1))
        reached += check_history(backend.open(), "t")[:1]
    assert reached == sorted(reached)
    assert len(set(reached)) > 3
    assert run_ledger(backend.open(), "t", 600) == 600


def keep_up(url, prefix, job, stop, rounds):
    with AerospikeSaver.from_conn_string(url, prefix=prefix) as saver:
        jobs = {
            "prune": lambda: saver.prune(["t"], keep_last=3),
            "sweep": saver.sweep,
            "delete": lambda: (saver.delete_thread("t"), time.sleep(0.02)),
            "renew": lambda: (saver.pin("t"), saver.unpin("t")),
        }
        while not stop.is_set():
            jobs[job]()
            rounds.value += 1


def race(backend, jobs, writers, meanwhile=lambda: time.sleep(0.05)):
    stop, rounds = processes.Event(), [processes.Value("i") for _ in jobs]
    with ExitStack() as stack:
        keepers = [
            stack.enter_context(running(keep_up, backend.url, backend.prefix, job, stop, done))
            for job, done in zip(jobs, rounds, strict=True)
        ]
        writing = [
            stack.enter_context(running(target, backend.url, backend.prefix, *rest))
            for target, *rest in writers
        ]
        while any(process.is_alive() for process in writing):
            meanwhile()
        stop.set()
        for process in keepers:
            process.join()
        assert {process.exitcode for process in keepers + writing} == {0}
    assert all(done.value >= 2 for done in rounds)


@pytest.mark.slow_fault
def test_a_run_races_prune_sweep_and_renewal(backend):
    reader, hour = backend.open(cache_size=0), timedelta(hours=1)
    run_ledger(backend.open(ttl=hour), "t", 1)

    def read():
        values = values_of(reader.get_tuple(on()))
        assert values["cargo"] == cargo_at(values["n"])

    race(backend, ["prune", "sweep", "renew"], [(write_ledger, 150, None, hour)], read)
    assert check_history(backend.open(), "t")[0] == 150


def write_values(url, prefix, writer, ttl):
    with AerospikeSaver.from_conn_string(url, prefix=prefix, ttl=ttl) as saver:
        config = on()
        for n in range(100):
            try:
                config = put(saver, config, {"n": n, "cargo": cargo_at(n)}, writer=writer)
            except ConflictError:
                # The thread was deleted, so this writer begins a new history.
                config = on()


WRITERS = [
    (write_values, n, ttl) for n, ttl in enumerate([None, timedelta(hours=1), timedelta(days=1)])
]


def whole_checkpoints(saver):
    found = [values_of(checkpoint) for checkpoint in saver.list(on())]
    assert all(values["cargo"] == cargo_at(values["n"]) for values in found)
    return len(found)


@pytest.mark.slow_fault
def test_writers_with_different_ttls_race_each_other_and_a_sweep(backend):
    race(backend, ["sweep"], WRITERS)
    assert whole_checkpoints(backend.open()) == backend.open().threads()[0].checkpoints == 300


def test_writers_race_deletion(backend):
    reader = backend.open(cache_size=0)
    race(backend, ["delete", "sweep"], WRITERS, lambda: whole_checkpoints(reader))
    assert whole_checkpoints(reader) < 300
    reader.delete_thread("t")
    assert backend.parts() == {}


FORKING = """
    import asyncio, os, sys, threading, warnings
    from langgraph_aerospike import AerospikeSaver
    from tests.support.admin import Admin
    from tests.support.graphs import counter, on, put

    url, prefix, owner = sys.argv[1:]
    if owner == "caller":
        saver = AerospikeSaver(Admin(url).client, Admin(url).namespace, prefix=prefix)
    else:
        saver = AerospikeSaver.from_conn_string(url, prefix=prefix)

    def work(name):
        for n in range(1, 15):
            graph = counter(saver)
            assert graph.invoke({"n": 0, "until": n}, on(name))["n"] == n
            assert asyncio.run(graph.ainvoke({"until": n + 1}, on(name)))["n"] == n + 1
            assert graph.get_state(on("before")).values["n"] == 15
            assert len(saver.threads(filter={"kept": True})) == 1
            put(saver, on("shared"), kept=True)

    put(saver, on("shared"), kept=True)
    asyncio.run(counter(saver).ainvoke({"n": 0, "until": 15}, on("before")))
    busy = threading.Thread(target=lambda: [put(saver, on("shared")) for _ in range(300)])
    busy.start()
    children = []
    # Python 3.12 and later warn about a fork beside other threads, which is what is tested.
    warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
    for n in range(2):
        if not (child := os.fork()):
            work(f"child {n}")
            saver.close()
            sys.exit(0)
        children.append(child)
    work("parent")
    busy.join()
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0]
    work("parent")
    print(saver.threads(filter={"kept": True})[0].checkpoints)
"""


def run_forking(backend, owner):
    command = [sys.executable, "-c", textwrap.dedent(FORKING), backend.url, backend.prefix, owner]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, f"{1 + 300 + 4 * 14}\n"), done.stderr


def test_parent_and_children_work_at_once_after_a_fork(backend):
    run_forking(backend, "saver")


def test_a_callers_client_is_replaced_in_a_forked_child(server):
    run_forking(server, "caller")
