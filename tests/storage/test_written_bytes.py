"""Every byte that the saver and the store write, and every request, with chance and time fixed.

written_bytes.json has the requests of each call below, and a digest of all records after it.
Another digest is a change of format: if it is meant, raise the format's version unless this one is
unreleased. To accept a change, run this file with REWRITE_PINS=1.
"""

import json
import os
import time
from collections import Counter
from datetime import timedelta
from hashlib import sha256
from pathlib import Path

import pytest
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME, _TranscriptEntry, _TranscriptWrite
from langgraph.store.base import PutOp

from langgraph_aerospike.runtime.concurrency import randomness
from langgraph_aerospike.saver import threads_of
from tests.support.admin import Admin
from tests.support.backend import Backend, count_calls, engine_of
from tests.support.graphs import noise, on
from tests.support.memories import NS, MemoryBackend
from tests.support.reading import plain_bins

pytestmark = pytest.mark.full_log

DIGESTS = Path(__file__).with_name("written_bytes.json")
# The prefix is part of every key, so it cannot be the test run's.
PREFIX = "writtenbytes"
START = 1_800_000_000.25


def save(saver, number, changed, kept=None, *, namespace="", **metadata):
    """Put a checkpoint of thread "t" under the one before. `kept` are unchanged since the first."""
    kept = kept or {}
    new = dict.fromkeys(changed, f"{number:09}.5")
    checkpoint = {
        "v": 4,
        "id": f"{number:04}",
        "ts": "2027-01-15T08:00:00+00:00",
        "channel_values": {**kept, **changed},
        "channel_versions": {**dict.fromkeys(kept, f"{1:09}.5"), **new},
        "versions_seen": {"node": new},
        "updated_channels": list(changed),
    }
    parent = f"{number - 1:04}" if number > 1 else None
    config = on(checkpoint_ns=namespace, checkpoint_id=parent)
    saver.put(config, checkpoint, {"step": number, **metadata}, new)


def write(saver, number, writes, task="task", **configurable):
    saver.put_writes(on(checkpoint_id=f"{number:04}", **configurable), writes, task, "~path")


def saver_story(saver, brief):
    """Yield the name of each call once it is made."""
    kept = {"large": noise(60_000)}
    # A saver draws one random number when it is first used.
    threads_of(saver), threads_of(brief), randomness.seed(0)
    yield "first checkpoint", save(saver, 1, kept, user_id="c1", run_id="one")
    yield "small writes", write(saver, 1, [("n", 1), ("m", None)], run_id="one")
    yield "small step", save(saver, 2, {"n": 1}, kept, user_id="c1", run_id="one")
    yield "large write", write(saver, 2, [("text", noise(9000, 1))])
    yield "new metadata", save(saver, 3, {"text": noise(9000, 1)}, kept, plan=2, run_id="two")
    yield "grown value", save(saver, 4, {"text": noise(15_000, 1)}, kept)
    yield "interrupt", write(saver, 4, [(INTERRUPT, "ok?")])
    yield "answer", write(saver, 4, [(RESUME, ["yes"]), ("n", 2)])
    yield "subgraph", save(saver, 1, {"n": 0}, namespace="sub:1", parents={"": "0004"})
    log = _TranscriptWrite("log", 0, 1, [_TranscriptEntry(1, "m1", noise(5000, 2))])
    yield "transcript", save(saver, 5, {"log": log}, kept)
    counters = {"counters_since_delta_snapshot": {"delta": [1, 1]}}
    yield "delta", save(saver, 6, {"delta": [1]}, kept, **counters)
    yield "huge item", save(saver, 7, {str(n): noise(900, n) for n in range(30)}, kept)
    for number in range(8, 400):
        save(saver, number, {"n": noise(900, number)}, kept, run_id=f"run {number // 200}")
    yield "branch pages", None
    yield "late write", write(saver, 20, [("n", 3)], "late")
    yield "load", brief.get_tuple(on())
    yield "history", list(brief.list(on()))
    yield "title", saver.update_thread("t", metadata={"title": "Hello"})
    yield "threads", brief.threads(filter={"user_id": "c1"}, limit=5)
    with saver.lock("t"):
        yield "lock", None
    yield "unlock", None
    yield "shorter ttl", save(brief, 400, {"n": 0}, kept)
    yield "pin", saver.pin("t")
    yield "unpin", brief.unpin("t")
    yield "copy", saver.copy_thread("t", "copy")
    yield "delete a run", saver.delete_for_runs(["run 1"])
    yield "redact", saver.redact("t", "Hello")
    yield "sweep", saver.sweep()
    yield "prune", saver.prune(["t"], keep_last=3)
    yield "delete", saver.delete_thread("t")
    yield "reuse", save(saver, 1, {"n": 0})
    yield "delete by filter", saver.delete_threads(filter={"user_id": "c1"})


def digest_of(place):
    sets = (place.layout.maps, place.layout.parts)
    hours = {r.key: round(r.ttl / 3600) for s in sets for r in place.engine.scan(s, ["format"])}
    records = [
        (name, key, hours[key], sorted(plain_bins(key, bins).items()))
        for name in sets
        for key, bins in sorted(place.records(name).items())
    ]
    return f"{len(records)} records, {sha256(repr(records).encode()).hexdigest()[:24]}"


def store_story(store, brief):
    notes = [PutOp(NS, str(n), {"text": f"w{n} {noise(200, n).hex()}"}) for n in range(300)]
    yield "first memory", store.put(NS, "k", {"text": "likes tea"})
    yield "many", store.batch(notes)
    yield "large", store.put(NS, "file", {"body": noise(30_000).hex()})
    yield "below", brief.put((*NS, "inner"), "k", {"text": "soon gone"})
    yield "get", brief.get(NS, "7")
    yield "search", brief.search(NS, query="w7", refresh_ttl=False)
    yield "namespaces", store.list_namespaces(prefix=("users",))
    yield "overwrite", store.put(NS, "file", {"body": noise(31_000).hex()})
    yield "delete", store.delete(NS, "file")
    yield "delete a namespace", store.delete_namespace(NS)


@pytest.mark.parametrize(("kind", "story"), [(Backend, saver_story), (MemoryBackend, store_story)])
def test_every_call_writes_and_asks_what_it_always_did(backend, monkeypatch, kind, story):
    found = {}
    with kind(backend.url, PREFIX) as place:
        clients = place.open(), place.open(ttl=timedelta(hours=5))
        counts = [count_calls(client) for client in clients]
        for client in clients:
            monkeypatch.setattr(engine_of(client), "now", lambda: time.time())
        monkeypatch.setattr(time, "time", lambda: START + 25 * len(found))
        monkeypatch.setattr(time, "time_ns", lambda: int(time.time() * 1e9))
        monkeypatch.setattr(os, "urandom", randomness.randbytes)
        # How long a request takes would otherwise decide whether it is checked, or cut short.
        monkeypatch.setattr("langgraph_aerospike.storage.commit._QUICKER_THAN_A_RESTART", 1e9)
        monkeypatch.setattr("langgraph_aerospike.storage.maps._QUIET_SECONDS", 0)
        randomness.seed(0)
        for name, _ in story(*clients):
            calls = sorted(sum(counts, Counter()).items())
            found[name] = [digest_of(place), " ".join(f"{call}={n}" for call, n in calls)]
            for each in counts:
                each.clear()
            randomness.seed(name)
    randomness.seed()
    if backend.url.startswith("aerospike"):
        Admin(backend.url).drop(PREFIX)
    pinned = json.loads(DIGESTS.read_text())
    if os.environ.get("REWRITE_PINS"):
        DIGESTS.write_text(json.dumps(pinned := pinned | {story.__name__: found}, indent=2) + "\n")
    assert found == pinned[story.__name__]
