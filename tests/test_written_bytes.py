"""Every byte that the saver writes, with the clock and the random source fixed.

tests/written_bytes.json has a digest of all records after each call below. A difference is a
change of format: if it is meant, raise the format's version unless this one is unreleased, and
run this file with REWRITE_DIGESTS=1.
"""

import json
import os
import time
from datetime import timedelta
from hashlib import sha256
from pathlib import Path

import pytest
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME, _TranscriptEntry, _TranscriptWrite

from langgraph_aerospike.concurrency import randomness
from tests.support.admin import Admin
from tests.support.backend import Backend
from tests.support.graphs import noise, on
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


def story(saver, brief):
    """Yield the name of each call once it is made."""
    kept = {"large": noise(60_000)}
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
    yield "shorter ttl", save(brief, 400, {"n": 0}, kept)
    yield "pin", saver.pin("t")
    yield "unpin", brief.unpin("t")
    yield "copy", saver.copy_thread("t", "copy")
    yield "delete a run", saver.delete_for_runs(["run 1"])
    yield "prune", saver.prune(["t"], keep_last=3)
    yield "delete", saver.delete_thread("t")
    yield "reuse", save(saver, 1, {"n": 0})
    yield "delete by filter", saver.delete_threads(filter={"user_id": "c1"})


def digest_of(place):
    sets = (place.layout.threads, place.layout.parts)
    hours = {r.key: round(r.ttl / 3600) for s in sets for r in place.engine.scan(s, ["format"])}
    records = [
        (name, key, hours[key], sorted(plain_bins(key, bins).items()))
        for name in sets
        for key, bins in sorted(place.records(name).items())
    ]
    return f"{len(records)} records, {sha256(repr(records).encode()).hexdigest()[:24]}"


def test_every_call_writes_the_bytes_that_it_always_did(backend, monkeypatch):
    found = {}
    with Backend(backend.url, PREFIX) as place:
        savers = place.open(), place.open(ttl=timedelta(hours=5))
        monkeypatch.setattr(time, "time", lambda: START + 25 * len(found))
        monkeypatch.setattr(os, "urandom", randomness.randbytes)
        randomness.seed(0)
        for name, _ in story(*savers):
            found[name] = digest_of(place)
            randomness.seed(name)
    randomness.seed()
    if backend.url.startswith("aerospike"):
        Admin(backend.url).drop(PREFIX)
    if os.environ.get("REWRITE_DIGESTS"):
        DIGESTS.write_text(json.dumps(found, indent=2) + "\n")
    assert found == json.loads(DIGESTS.read_text())
