"""Moving between two of our own URLs, and saying how any move went."""

import os
from collections import defaultdict
from typing import NamedTuple

import typer

from langgraph_aerospike.cli import moving_memories, output
from langgraph_aerospike.cli.keys import encryption_keys
from langgraph_aerospike.diagnosis import prefixes_in_use
from langgraph_aerospike.engines.url import EmbeddedAddress, parse_url
from langgraph_aerospike.moving.memories import MemoryImportReport
from langgraph_aerospike.reports import ImportReport
from langgraph_aerospike.store import AerospikeStore

_IDS_SHOWN = 5


class Location(NamedTuple):
    """A prefix in one of our own databases."""

    url: str
    prefix: str

    def is_same(self, other: "Location") -> bool:
        return (_identity(self.url), self.prefix) == (_identity(other.url), other.prefix)

    def for_a_dry_run(self, *, of_stores: bool) -> "Location":
        """Opening a new place would make its file and its indexes, so an empty one stands in."""
        address = parse_url(self.url)
        has_no_file = isinstance(address, EmbeddedAddress) and not os.path.exists(
            address.path or ""
        )
        if has_no_file or self.prefix not in prefixes_in_use(self.url, of_stores=of_stores):
            return self._replace(url="embedded://")
        return self

    def has_memories(self) -> bool:
        return self.prefix in prefixes_in_use(self.url, of_stores=True)

    def store(self) -> AerospikeStore:
        keys = encryption_keys()
        return AerospikeStore.from_conn_string(self.url, prefix=self.prefix, encryption_keys=keys)


def conclude(report: ImportReport, memories: MemoryImportReport, *, as_json: bool) -> None:
    if as_json:
        output.print_json({**vars(report), "memories": memories})
    else:
        if report.dry_run:
            output.say("A dry run: nothing was changed.")
        output.say(f"{len(report.threads):,} thread(s), {report.checkpoints:,} new checkpoint(s).")
        if report.deleted:
            output.say(
                f"Left out {len(report.deleted):,} thread(s) that were deleted here: "
                f"{_some_of([*map(repr, report.deleted)])}. Name them, or pass --include-deleted.",
                "yellow",
            )
        moving_memories.tell(memories)
        alike = defaultdict(list)
        for thread_id, problems in report.problems.items():
            alike[tuple(problems)].append(repr(thread_id) if thread_id else "unnamed threads")
        for lines, ids in alike.items():
            output.say("\n  ".join([f"Problems in {_some_of(ids)}:", *lines]), "yellow")
    if report.problems or memories.problems:
        raise typer.Exit(1)


def _some_of(ids: list[str]) -> str:
    rest = f" and {len(ids) - _IDS_SHOWN:,} more (see --json)" * (len(ids) > _IDS_SHOWN)
    return ", ".join(ids[:_IDS_SHOWN]) + rest


def _identity(url: str) -> object:
    if isinstance(address := parse_url(url), EmbeddedAddress):
        return os.path.realpath(address.path or "")
    return address.namespace, {host[:2] for host in address.client_config["hosts"]}
