"""The server's settings that our promises rest on. Opening and `doctor` judge by this one table."""

import logging
from collections.abc import Iterator
from typing import Literal, NamedTuple

from langgraph_aerospike.engines.protocol import Facts, version_numbers
from langgraph_aerospike.errors import RefusedError, UsageError

logger = logging.getLogger("langgraph_aerospike")

_OLDEST_SERVER = (7, 1)
_RECORD_SIZE = 1024 * 1024


class Setting(NamedTuple):
    """One setting of a server, judged."""

    name: str
    is_fine: bool
    detail: str
    cure: str
    at_opening: Literal["refuse", "refuse a ttl", "warn", "warn of a ttl", "pass"] = "pass"
    """What opening does if it is not fine. It refuses what goes wrong in ordinary use, and warns
    of what goes wrong in a fault."""


def require_fit(facts: Facts, *, needs_expiry: bool) -> None:
    for setting in (one for one in settings(facts) if not one.is_fine):
        action, told = setting.at_opening, f"({setting.name}: {setting.detail}). {setting.cure}"
        if action == "refuse":
            raise RefusedError(f"The server is not fit {told}")
        if action == "refuse a ttl" and needs_expiry:
            raise UsageError(f"The server is not fit for a ttl {told} Or open this without one.")
        if action == "warn" or (action == "warn of a ttl" and needs_expiry):
            logger.warning("A setting of the server is a risk %s", told)


def settings(facts: Facts) -> Iterator[Setting]:
    """Yield the version, and then the others."""
    is_recent = not facts.is_server or version_numbers(facts.version) >= _OLDEST_SERVER
    yield Setting(
        "version",
        is_recent,
        f"{facts.product} {facts.version}" + ("" if is_recent else " is too old"),
        "Upgrade the server to 7.1 or later.",
        "refuse",
    )
    yield Setting(
        "ttl",
        facts.expires_records,
        "records can expire" if facts.expires_records else "records cannot expire",
        "To use ttl, set nsup-period in the namespace, for example to 120.",
        "refuse a ttl",
    )
    yield Setting(
        "record limit",
        facts.record_limit >= _RECORD_SIZE,
        f"{facts.record_limit:,} bytes",
        "Set max-record-size to its default, 1M.",
    )
    yield Setting(
        "replication",
        (facts.copies or 1) > 1,
        f"{facts.copies or 1} of each record",
        "In production run two or more nodes with replication-factor 2. "
        "A lone node that is killed loses about its last second.",
    )
    yield Setting(
        "persistence",
        facts.persistent,
        "on disk" if facts.persistent else "in memory only",
        "Give the namespace a file or a device, without cold-start-empty, "
        "or a restart loses every thread.",
    )
    if not facts.is_server:
        return
    yield Setting(
        "conflicts",
        facts.newest_write_wins or facts.nodes == 1,
        "the newest write wins" if facts.newest_write_wins else "the most-written copy wins",
        "Set conflict-resolution-policy last-update-time, or a node that returns can "
        "bring old data back over newer.",
        "warn",
    )
    yield Setting(
        "cluster size",
        not _serves_without_records(facts),
        _cluster_size_detail(facts),
        f"Set min-cluster-size {_safe_cluster_size(facts)} in the service section, or after "
        "several nodes fail the rest report what they lack as absent.",
        "warn",
    )
    yield Setting(
        "overrides",
        not facts.shortcuts,
        ", ".join(facts.shortcuts) or "none",
        "Remove them, or a node's failure can lose or hide writes.",
        "warn",
    )
    yield Setting(
        "ttl reductions",
        facts.shortens_ttls,
        "applied" if facts.shortens_ttls else "ignored",
        "To use ttl, set apply-ttl-reductions true, or data can expire in part.",
        "refuse a ttl",
    )
    yield Setting(
        "eviction",
        not facts.evicts,
        "on" if facts.evicts else "off",
        "Set the evict-* thresholds to 0, or data with a TTL can vanish early.",
        "warn of a ttl",
    )
    yield Setting(
        "write cache",
        facts.cached_share <= 0.25,
        f"{facts.cached_share:.0%} of a data file",
        "Set post-write-cache to a quarter of filesize or less. The server does not reuse a "
        "cached block, so once it is full, deleting may make no room until it restarts.",
    )


def _safe_cluster_size(facts: Facts) -> int:
    """Return how many nodes remain after the largest loss that leaves a copy of every record.

    A record's copies are in different racks, so with racks that is the loss of whole ones.
    """
    spare_copies = (facts.copies or 1) - 1
    largest_first = sorted(facts.racks, reverse=True)
    in_spare_racks = sum(largest_first[:-1][:spare_copies])
    return facts.nodes - max(spare_copies, in_spare_racks)


def _counts_on_racks(facts: Facts) -> bool:
    """Return whether the cluster still serves after losing as many nodes as a record has copies.

    That is safe only if they share a rack, and min-cluster-size cannot tell whether they do.
    """
    nodes_left = facts.nodes - (facts.copies or 1)
    return facts.least_nodes is not None and facts.least_nodes <= nodes_left


def _serves_without_records(facts: Facts) -> bool:
    return facts.least_nodes is not None and facts.least_nodes < _safe_cluster_size(facts)


def _cluster_size_detail(facts: Facts) -> str:
    if _serves_without_records(facts):
        return "can serve without some records"
    if _counts_on_racks(facts):
        return "outlasts a whole rack, but a node lost in each can hide records"
    return "serves only with every record"
