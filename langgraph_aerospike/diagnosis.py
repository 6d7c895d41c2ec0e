"""Whether a server is fit for the saver, with the cure for each thing that is not."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

from langgraph_aerospike.arguments import checked_prefix
from langgraph_aerospike.engines.fitness import (
    counts_on_racks,
    is_recent_enough,
    safe_cluster_size,
    serves_without_records,
)
from langgraph_aerospike.engines.opening import open_url
from langgraph_aerospike.engines.protocol import Facts
from langgraph_aerospike.errors import RefusedError, UnavailableError
from langgraph_aerospike.memory.repository import PREFIX_SUFFIX
from langgraph_aerospike.storage.keys import Layout

_RECORD_SIZE = 1024 * 1024
_WORST_FIRST = ("failed", "warning", "ok")


@dataclass(frozen=True)
class Finding:
    """The outcome of one check of the server."""

    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    cure: str | None = None


def prefixes_in_use(url: str, *, of_stores: bool = False) -> list[str]:
    """Return the savers' or the stores' prefixes that have indexes, without making any."""
    suffix = (PREFIX_SUFFIX if of_stores else "") + Layout("_").threads_by_tag.name[1:]
    with closing(open_url(url)) as engine:
        found = [n.removesuffix(suffix) for n in engine.describe().indexes if n.endswith(suffix)]
    return sorted(prefix for prefix in found if not prefix.endswith(PREFIX_SUFFIX))


def diagnose(url: str, prefix: str) -> list[Finding]:
    prefix = checked_prefix(prefix)
    try:
        with closing(open_url(url)) as engine:
            nodes = engine.describe_nodes()
    except (UnavailableError, RefusedError) as error:
        return [Finding("connection", "failed", "no connection", str(error))]
    checks: dict[str, dict[str, Finding]] = {}
    for node, facts in nodes.items():
        for finding in _findings(facts, prefix, len(nodes)):
            checks.setdefault(finding.check, {})[node] = finding
    return [_worst(by_node) for by_node in checks.values()]


def _worst(by_node: Mapping[str, Finding]) -> Finding:
    """Where the nodes disagree about a fault, name those that have it."""
    worst = min(by_node.values(), key=lambda finding: _WORST_FIRST.index(finding.status))
    nodes = sorted(node for node, finding in by_node.items() if finding.status == worst.status)
    if len(nodes) == len(by_node):
        return worst
    return replace(worst, detail=f"{worst.detail}, on {' and '.join(nodes)}")


def _cluster_size_detail(facts: Facts) -> str:
    if serves_without_records(facts):
        return "can serve without some records"
    if counts_on_racks(facts):
        return "outlasts a whole rack, but a node lost in each can hide records"
    return "serves only with every record"


def _findings(facts: Facts, prefix: str, reached: int) -> Iterator[Finding]:
    def judge(check: str, fine: object, detail: str, cure: str, *, vital: bool = False) -> Finding:
        if fine:
            return Finding(check, "ok", detail)
        return Finding(check, "failed" if vital else "warning", detail, cure)

    yield judge(
        "connection",
        facts.accepts_writes,
        f"{facts.nodes} node(s), {'accepting' if facts.accepts_writes else 'refusing'} writes",
        "The namespace is in stop-writes. Add storage or memory, or delete threads. "
        "If it has room, check that the nodes' clocks agree.",
        vital=True,
    )
    if reached < facts.nodes:
        yield Finding(
            "nodes",
            "failed",
            f"{reached} of {facts.nodes} reached",
            "Check each node's access-address, and the firewall. Behind NAT, give the nodes an "
            "alternate-access-address and use services_alternate=true.",
        )
    layouts = (Layout(prefix), Layout(prefix + PREFIX_SUFFIX))
    ours = {name for layout in layouts for name in (layout.threads, layout.parts)}
    if full := sorted(ours.intersection(facts.full_sets)):
        yield Finding(
            "set limits",
            "failed",
            f"no room in {' and '.join(full)}",
            "Raise the set's stop-writes-count or stop-writes-size, or delete threads.",
        )
    yield judge(
        "version",
        is_recent_enough(facts),
        f"{facts.product} {facts.version}",
        "Upgrade the server to 7.1 or later.",
        vital=True,
    )
    saver = ("indexes", "saver", Layout(prefix).indexes)
    store = ("store's indexes", "store", Layout(prefix + PREFIX_SUFFIX).indexes)
    in_use = [user for user in (saver, store) if any(i.name in facts.indexes for i in user[2])]
    for check, user, indexes in in_use or [saver]:
        ready = sum(facts.indexes.get(index.name, False) for index in indexes)
        yield judge(
            check,
            ready == len(indexes),
            f"{ready} of {len(indexes)} ready",
            f"Check --prefix. Opening a {user} creates them, or setup() as a user with "
            "sindex-admin.",
        )
    yield judge(
        "ttl",
        facts.expires_records,
        "records can expire" if facts.expires_records else "records cannot expire",
        "To use ttl, set nsup-period in the namespace, for example to 120.",
    )
    yield judge(
        "record limit",
        facts.record_limit >= _RECORD_SIZE,
        f"{facts.record_limit:,} bytes",
        "Set max-record-size to its default, 1M.",
    )
    yield judge(
        "replication",
        (facts.copies or 1) > 1,
        f"{facts.copies or 1} of each record",
        "In production run two or more nodes with replication-factor 2. "
        "A lone node that is killed loses about its last second.",
    )
    yield judge(
        "persistence",
        facts.persistent,
        "on disk" if facts.persistent else "in memory only",
        "Give the namespace a file or a device, without cold-start-empty, "
        "or a restart loses every thread.",
    )
    if facts.is_server:
        yield judge(
            "conflicts",
            facts.newest_write_wins or facts.nodes == 1,
            "the newest write wins" if facts.newest_write_wins else "the most-written copy wins",
            "Set conflict-resolution-policy last-update-time, or a node that returns can "
            "bring an old thread back over a newer one.",
        )
        yield judge(
            "cluster size",
            not serves_without_records(facts),
            _cluster_size_detail(facts),
            f"Set min-cluster-size {safe_cluster_size(facts)} in the service section, or after "
            "several nodes fail the rest report threads as absent.",
        )
        yield judge(
            "overrides",
            not facts.shortcuts,
            ", ".join(facts.shortcuts) or "none",
            "Remove them, or a node's failure can lose or hide checkpoints.",
        )
        yield judge(
            "ttl reductions",
            facts.shortens_ttls,
            "applied" if facts.shortens_ttls else "ignored",
            "To use ttl, set apply-ttl-reductions true, or a thread can expire in part.",
        )
        yield judge(
            "eviction",
            not facts.evicts,
            "on" if facts.evicts else "off",
            "Set the evict-* thresholds to 0, or threads with a TTL can vanish early.",
        )
        yield judge(
            "write cache",
            facts.cached_share <= 0.25,
            f"{facts.cached_share:.0%} of a data file",
            "Set post-write-cache to a quarter of filesize or less. The server does not reuse a "
            "cached block, so once it is full, deleting may make no room until it restarts.",
        )
