"""The raw records that a release stored, in tests/format_*.json."""

import fcntl
import json
from base64 import b64decode
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from langgraph_aerospike.engines.protocol import FOREVER
from tests.support.admin import Admin
from tests.support.backend import Backend


@contextmanager
def sample_place(url, version):
    # The prefix is part of every key, so a sample cannot take the test run's. Test processes
    # that share a server therefore take turns.
    with _file(version).open() as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        with Backend(url, f"format{version}sample") as place:
            place.open().setup()
            restore_sample(place, version)
            yield place
        if url.startswith("aerospike"):
            Admin(url).drop(place.prefix)


def restore_sample(place, version):
    place.reset()
    sets = defaultdict(dict)
    for record in json.loads(_file(version).read_text()):
        sets[record["set"]][bytes.fromhex(record["key"])] = {
            name: b64decode(v) if isinstance(v, str) else v for name, v in record["bins"].items()
        }
    for set_name, records in sets.items():
        place.engine.write_many(set_name, records, FOREVER)


def _file(version):
    return Path(__file__).parents[1] / "storage" / f"format_{version}.json"
