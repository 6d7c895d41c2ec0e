"""Whether a server is fit for the saver, with the cure for each thing that is not."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

from langgraph_aerospike.engines import Facts, Setting, open_url, settings
from langgraph_aerospike.errors import RefusedError, UnavailableError
from langgraph_aerospike.memory import PREFIX_SUFFIX
from langgraph_aerospike.options import checked_prefix
from langgraph_aerospike.storage import Layout

_WORST_FIRST = ("failed", "warning", "ok")


@dataclass(frozen=True)
class Finding:
    """The outcome of one check of the server."""

    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    cure: str | None = None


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


def _findings(facts: Facts, prefix: str, reached: int) -> Iterator[Finding]:
    yield _finding(
        Setting(
            "connection",
            facts.accepts_writes,
            f"{facts.nodes} node(s), {'accepting' if facts.accepts_writes else 'refusing'} writes",
            "The namespace is in stop-writes. Add storage or memory, or delete threads. "
            "If it has room, check that the nodes' clocks agree.",
            "refuse",
        )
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
    ours = {name for layout in layouts for name in (layout.maps, layout.parts)}
    if full := sorted(ours.intersection(facts.full_sets)):
        yield Finding(
            "set limits",
            "failed",
            f"no room in {' and '.join(full)}",
            "Raise the set's stop-writes-count or stop-writes-size, or delete threads.",
        )
    version, *others = settings(facts)
    yield _finding(version)
    saver = ("indexes", "saver", Layout(prefix).indexes)
    store = ("store's indexes", "store", Layout(prefix + PREFIX_SUFFIX, is_ordered=True).indexes)
    in_use = [user for user in (saver, store) if any(i.name in facts.indexes for i in user[2])]
    for check, user, indexes in in_use or [saver]:
        ready = sum(facts.indexes.get(index.name, False) for index in indexes)
        cure = (
            f"Check --prefix. Opening a {user} creates them, or setup() as a user with "
            "sindex-admin."
        )
        yield _finding(
            Setting(check, ready == len(indexes), f"{ready} of {len(indexes)} ready", cure)
        )
    yield from map(_finding, others)


def _finding(setting: Setting) -> Finding:
    if setting.is_fine:
        return Finding(setting.name, "ok", setting.detail)
    is_vital = setting.at_opening == "refuse"
    return Finding(setting.name, "failed" if is_vital else "warning", setting.detail, setting.cure)
