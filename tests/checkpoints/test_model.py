"""Random operations on two savers that share a store, compared with `InMemorySaver`.

The model never forgets a checkpoint. It only notes which ones should still be visible, so
what survives a prune is compared with what it was before.
"""

from copy import deepcopy

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME

from langgraph_aerospike import ConflictError, NotFoundError
from langgraph_aerospike.storage.records import log, tree
from tests.support.graphs import id_of, noise, on, values_of
from tests.support.invariants import check_invariants

THREADS = st.sampled_from(["a", "a", "a", "b"])
NAMESPACES = st.sampled_from(["", "", "sub:1"])
VALUES = (
    st.none()
    | st.integers(0, 2)
    | st.builds(noise, st.sampled_from([900, 6000, 70_000]), st.integers(0, 1))
)
CHANGES = st.dictionaries(st.sampled_from(["x", "y", "delta"]), VALUES | st.just(...), max_size=3)
WRITES = st.lists(
    st.tuples(st.sampled_from(["x", "delta", "delta", INTERRUPT, RESUME, ERROR]), VALUES),
    max_size=3,
)
RUNS = st.sampled_from(["r1", "r2", "r3"])
PICK = st.integers(0, 50)


def place(config):
    return tuple(config["configurable"][k] for k in ("thread_id", "checkpoint_ns", "checkpoint_id"))


def config_at(thread_id, namespace, checkpoint_id):
    return on(thread_id, checkpoint_ns=namespace, checkpoint_id=checkpoint_id)


def waits(found):
    tasks = {}
    for task_id, channel, _ in found.pending_writes:
        tasks.setdefault(task_id, set()).add(channel)
    return any(INTERRUPT in seen and seen <= {INTERRUPT, RESUME, ERROR} for seen in tasks.values())


class Machine(RuleBasedStateMachine):
    def __init__(self, backend):
        super().__init__()
        backend.reset()
        self.backend = backend
        self.savers = [backend.open(), backend.open()]
        self.reader = backend.open(cache_size=0)
        self.model = InMemorySaver()
        self.visible = set()
        self.pinned = set()
        self.clock = 0

    def saver(self, pick):
        return self.savers[pick % 2]

    def expected(self, config, **options):
        return [t for t in self.model.list(config, **options) if place(t.config) in self.visible]

    def chosen(self, pick):
        return config_at(*sorted(self.visible, reverse=True)[pick % len(self.visible)])

    def save(self, pick, config, parent, changes, run_id, early):
        self.clock += 1
        checkpoint = deepcopy(parent) if parent else empty_checkpoint()
        checkpoint["id"] = f"{self.clock:04}"
        # The savers take turns at counting, and each version must sort above all earlier ones.
        highest = max(checkpoint["channel_versions"].values(), default=None)
        counter = self.model if (pick + self.clock) % 3 == 0 else self.saver(pick)
        version = counter.get_next_version(highest, None)
        assert version > (highest or "")
        versions = dict.fromkeys(changes, version)
        checkpoint["channel_versions"].update(versions)
        merged = {**checkpoint["channel_values"], **changes}
        checkpoint["channel_values"] = {c: v for c, v in merged.items() if v is not ...}
        metadata = {
            "step": self.clock % 3,
            "run_id": run_id,
            "counters_since_delta_snapshot": {"delta": [1, 1]},
        }
        target = config_at(*place(config)[:2], checkpoint["id"])
        for saver in (self.model, self.saver(pick)):
            saver.put_writes(target, early, "early")
            for _ in range(1 + (pick % 5 == 0)):
                assert place(saver.put(config, checkpoint, metadata, versions)) == place(target)
        self.visible.add(place(target))
        return target, checkpoint

    @rule(
        pick=PICK, thread=THREADS, namespace=NAMESPACES, changes=CHANGES, run_id=RUNS, early=WRITES
    )
    def start(self, pick, thread, namespace, changes, run_id, early):
        self.save(pick, config_at(thread, namespace, None), None, changes, run_id, early)

    @precondition(lambda self: self.visible)
    @rule(
        pick=PICK, steps=st.lists(st.tuples(CHANGES, WRITES), min_size=1, max_size=6), run_id=RUNS
    )
    def go_on_or_fork(self, pick, steps, run_id):
        config = self.chosen(pick)
        parent = self.saver(pick).get_tuple(config).checkpoint
        for changes, early in steps:
            config, parent = self.save(pick, config, parent, changes, run_id, early)

    @precondition(lambda self: self.visible)
    @rule(pick=PICK, writes=WRITES, task=st.sampled_from("pq"), path=st.sampled_from(["", "~"]))
    def write(self, pick, writes, task, path):
        for saver in (self.model, self.saver(pick // 2)):
            saver.put_writes(self.chosen(pick), writes, task, path)

    def forget(self, thread):
        self.model.delete_thread(thread)
        self.visible = {at for at in self.visible if at[0] != thread}
        self.pinned.discard(thread)

    @rule(pick=PICK, thread=st.sampled_from(["a", "b", "b", "b"]))
    def delete(self, pick, thread):
        self.saver(pick).delete_thread(thread)
        self.forget(thread)

    @rule(pick=PICK, forward=st.booleans())
    def copy(self, pick, forward):
        source, target = "ab" if forward else "ba"
        if not self.expected(on(source)) or self.expected(on(target)):
            with pytest.raises(ConflictError if self.expected(on(source)) else NotFoundError):
                self.saver(pick).copy_thread(source, target)
            return
        self.saver(pick).copy_thread(source, target)
        self.model.delete_thread(target)
        self.model.storage[target] = deepcopy(self.model.storage[source])
        for table in (self.model.writes, self.model.blobs):
            table.update(
                {(target, *k[1:]): deepcopy(v) for k, v in table.items() if k[0] == source}
            )
        self.visible |= {(target, *at[1:]) for at in self.visible if at[0] == source}

    @rule(pick=PICK, thread=THREADS, keep=st.integers(1, 4))
    def prune(self, pick, thread, keep):
        before = len(self.visible)
        report = self.saver(pick).prune([thread], keep_last=keep)
        for namespace in ("", "sub:1"):
            found = self.expected(on(thread, checkpoint_ns=namespace))
            parents = {id_of(t.parent_config) for t in found if t.parent_config}
            old = [t for t in found[keep:] if id_of(t.config) in parents or not waits(t)]
            self.visible -= {place(t.config) for t in old}
        assert report.checkpoints == before - len(self.visible)

    @rule(pick=PICK, run_id=RUNS)
    def delete_run(self, pick, run_id):
        self.saver(pick).delete_for_runs([run_id])
        self.visible -= {place(t.config) for t in self.expected(None, filter={"run_id": run_id})}

    @precondition(lambda self: self.visible)
    @rule(pick=PICK, pin=st.booleans())
    def pin(self, pick, pin):
        thread = place(self.chosen(pick))[0]
        (self.saver(pick).pin if pin else self.saver(pick).unpin)(thread)
        (self.pinned.add if pin else self.pinned.discard)(thread)

    @rule(pick=PICK)
    def sweep(self, pick):
        self.saver(pick).sweep()
        assert self.reader.sweep(dry_run=True).records == 0

    @rule(
        pick=PICK,
        thread=THREADS,
        namespace=st.none() | NAMESPACES,
        step=st.none() | st.integers(0, 2),
        limit=st.none() | st.integers(0, 3),
    )
    def query(self, pick, thread, namespace, step, limit):
        config = on(thread, checkpoint_ns=namespace or "")
        options = {
            "filter": None if step is None else {"step": step},
            "before": config_at(None, None, f"{pick:04}"),
        }
        found = list(self.saver(pick).list(config, limit=limit, **options))
        assert found == self.expected(config, **options)[:limit]

    def teardown(self):
        check_invariants(self.backend)

    @invariant()
    def reads_agree(self):
        def key(found):
            return place(found.config)

        everything = sorted(self.expected(None), key=key)
        assert sorted(self.reader.list(None), key=key) == everything
        latest = {place(found.config)[:2]: found for found in everything}
        for thread in "ab":
            for namespace in ("", "sub:1"):
                found = self.reader.get_tuple(on(thread, checkpoint_ns=namespace))
                assert found == latest.get((thread, namespace))
        for found in everything:
            if "delta" in found.checkpoint["channel_versions"].keys() - values_of(found).keys():
                ask = {"config": found.config, "channels": ["delta"]}
                assert self.reader.get_delta_channel_history(
                    **ask
                ) == self.model.get_delta_channel_history(**ask)
        summaries = {
            t.thread_id: (t.checkpoints, t.interrupted, t.pinned) for t in self.reader.threads()
        }
        assert summaries == {
            thread: (
                len(self.expected(on(thread))),
                (thread, "") in latest and waits(latest[thread, ""]),
                thread in self.pinned,
            )
            for thread, _ in latest
        }


@pytest.mark.parametrize("histories", [8, pytest.param(30, marks=pytest.mark.long)])
def test_no_difference_from_in_memory_saver(backend, monkeypatch, histories):
    # Small pages, so that short histories build deep trees.
    monkeypatch.setattr(log, "LARGEST_CONTENT", 1500)
    for name, size in [
        ("_LEAF_SIZE", 1500),
        ("_FULL_ENOUGH", 700),
        ("_BRANCH_SIZE", 200),
        ("_LEVEL_SIZE", 150),
    ]:
        monkeypatch.setattr(tree, name, size)
    run_state_machine_as_test(
        lambda: Machine(backend), settings=settings(max_examples=histories, stateful_step_count=30)
    )
