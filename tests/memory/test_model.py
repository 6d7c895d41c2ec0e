"""Random calls on two stores, against a dict."""

import math

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from langgraph.store.base import PutOp

from langgraph_aerospike.memory import model
from tests.support.graphs import noise
from tests.support.memories import Words, check_memories

NAMESPACES = st.sampled_from([("a",), ("a", "b"), ("a", "b", "c"), ("ab",)])
PREFIXES = st.sampled_from([(), ("a",), ("a", "b"), ("ab",)])
KEYS = st.sampled_from("klmnop")
TEXTS = st.lists(st.sampled_from(["tea", "dog", "red"]), min_size=1, max_size=3).map(" ".join)
PUTS = st.tuples(
    NAMESPACES,
    KEYS,
    st.none() | st.tuples(TEXTS, st.integers(0, 3), st.sampled_from([0, 3500, 6000])),
    st.sampled_from([None, False]),
    st.sampled_from([None, 60, 600]),
)
WHO = st.integers(0, 1)
# No sum of these waits comes within a refresh's slack of a TTL.
WAIT = 37


def cosine(one, other):
    a, b = Words().vector(one), Words().vector(other)
    return sum(x * y for x, y in zip(a, b, strict=True)) / math.hypot(*a) / math.hypot(*b)


def test_the_store_behaves_like_a_dict(backend, monkeypatch):
    real_now = model.now

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            backend.reset()
            self.stores = [backend.open(), backend.open(cache_size=20_000)]
            # In the order of their updates: value, whether indexed, TTL and expiry.
            self.known, self.minutes, self.ticks = {}, 0, real_now()
            monkeypatch.setattr(model, "now", self.now)

        def now(self):
            self.ticks += 1000
            return self.ticks + self.minutes * 60 * model.SECOND

        def teardown(self):
            check_memories(backend)

        def refresh(self, at):
            if ttl := self.known[at][2]:
                self.known[at][3] = self.minutes + ttl

        @rule(who=WHO, puts=st.lists(PUTS, min_size=1, max_size=8), namespace=NAMESPACES)
        def put(self, who, puts, namespace):
            ops = []
            for _, key, content, index, ttl in puts:
                self.known.pop((namespace, key), None)
                value = content and {"text": content[0], "n": content[1]}
                if value:
                    value["pad"] = noise(content[2], content[1]).hex()
                    expiry = self.minutes + (ttl or math.inf)
                    self.known[namespace, key] = [value, index is None, ttl, expiry]
                ops.append(PutOp(namespace, key, value, index, ttl))
            self.stores[who].batch(ops)

        @rule()
        def wait(self):
            self.minutes += WAIT
            self.known = {at: it for at, it in self.known.items() if it[3] > self.minutes}

        @rule(who=WHO, namespace=NAMESPACES, key=KEYS)
        def get(self, who, namespace, key):
            found = self.stores[who].get(namespace, key)
            assert (found and found.value) == self.known.get((namespace, key), [None])[0]
            if found:
                self.refresh((namespace, key))

        @rule(who=WHO, prefix=PREFIXES, query=st.none() | TEXTS, least=st.integers(0, 2))
        def search(self, who, prefix, query, least):
            def page(limit, offset):
                wanted = {"n": {"$gte": least}} if least > 0 else None
                return self.stores[who].search(
                    prefix, query=query, filter=wanted, limit=limit, offset=offset
                )

            expected = {
                at: cosine(query, value["text"]) if query and is_indexed else None
                for at, (value, is_indexed, *_) in reversed(self.known.items())
                if at[0][: len(prefix)] == prefix and value["n"] >= least
            }
            found = page(100, 0)
            assert page(2, 1) == found[1:3]
            scores = {(item.namespace, item.key): item.score for item in found}
            assert len(found) == len(expected)
            assert scores == pytest.approx(expected, abs=1e-6)
            ranks = [-2 if score is None else score for score in scores.values()]
            assert ranks == sorted(ranks, reverse=True)
            assert query or list(scores) == list(expected)
            assert [item.value for item in found] == [self.known[at][0] for at in scores]
            for at in scores:
                self.refresh(at)

        @rule(who=WHO)
        def list_namespaces(self, who):
            assert self.stores[who].list_namespaces() == sorted({at[0] for at in self.known})

        @rule(who=WHO, prefix=NAMESPACES)
        def delete_namespace(self, who, prefix):
            kept = {at: it for at, it in self.known.items() if at[0][: len(prefix)] != prefix}
            assert self.stores[who].delete_namespace(prefix) == len(self.known) - len(kept)
            self.known = kept

        @rule(who=WHO)
        def sweep(self, who):
            self.stores[who].sweep_ttl()
            self.stores[who].sweep()

    run_state_machine_as_test(Machine, settings=settings(max_examples=12, stateful_step_count=30))
