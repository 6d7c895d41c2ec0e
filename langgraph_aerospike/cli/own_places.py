"""Moving between two of our own URLs, and saying how any move went."""

import os
from collections import defaultdict
from typing import NamedTuple

import typer

from langgraph_aerospike.cli import moving_memories, output
from langgraph_aerospike.cli.keys import encryption_keys
from langgraph_aerospike.diagnosis import prefixes_in_use
from langgraph_aerospike.engines.url import EmbeddedAddress, parse_url
from langgraph_aerospike.memory import model
from langgraph_aerospike.moving.memories import MemoryImportReport
from langgraph_aerospike.reports import ImportReport
from langgraph_aerospike.store import AerospikeStore, memories_of

_IDS_SHOWN = 5


class Location(NamedTuple):
    """A prefix in one of our own databases."""

    url: str
    prefix: str

    def is_same(self, other: "Location") -> bool:
        return (_identity(self.url), self.prefix) == (_identity(other.url), other.prefix)

    def has_memories(self) -> bool:
        return self.prefix in prefixes_in_use(self.url, of_stores=True)

    def store(self) -> AerospikeStore:
        keys = encryption_keys()
        return AerospikeStore.from_conn_string(self.url, prefix=self.prefix, encryption_keys=keys)


def copy_memories(source: Location, target: Location, under: model.Labels) -> MemoryImportReport:
    """Copy memories as they are stored, with their vectors, dates and expiries."""
    report = MemoryImportReport()
    with source.store() as one, target.store() as other:
        for page in memories_of(one).everything(under):
            writes = [
                write
                for write in page
                if not (write.dates and 0 < write.dates.expires <= model.now())
            ]
            report.memories += len(writes)
            report.new += memories_of(other).write(writes)
    return report


def conclude(report: ImportReport, memories: MemoryImportReport, *, as_json: bool) -> None:
    if as_json:
        output.print_json({**vars(report), "memories": memories})
    else:
        output.say(f"{len(report.threads):,} thread(s), {report.checkpoints:,} new checkpoint(s).")
        moving_memories.tell(memories)
        alike = defaultdict(list)
        for thread_id, problems in report.problems.items():
            alike[tuple(problems)].append(repr(thread_id) if thread_id else "unnamed threads")
        for lines, ids in alike.items():
            rest = f" and {len(ids) - _IDS_SHOWN:,} more (see --json)" * (len(ids) > _IDS_SHOWN)
            heading = f"Problems in {', '.join(ids[:_IDS_SHOWN])}{rest}:"
            output.say("\n  ".join([heading, *lines]), "yellow")
    if report.problems or memories.problems:
        raise typer.Exit(1)


def _identity(url: str) -> object:
    if isinstance(address := parse_url(url), EmbeddedAddress):
        return os.path.realpath(address.path or "")
    return address.namespace, {host[:2] for host in address.client_config["hosts"]}
