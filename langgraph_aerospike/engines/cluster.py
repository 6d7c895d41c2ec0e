"""What a cluster says of itself, in the words of each server version from 7.1 on."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import aerospike
from aerospike.exception import AerospikeError, ParamError

from langgraph_aerospike.engines import codes
from langgraph_aerospike.engines.connection import Connection, Policy
from langgraph_aerospike.engines.protocol import Facts, SecondaryIndex, version_numbers
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.runtime import randomness

T = TypeVar("T")
_Ask = Callable[[str], str]

_AEROSPIKE_EPOCH = 1_262_304_000
_FRESH_SECONDS = 60
_PROMPT_ANSWER = {"timeout": 500}
_INDEX_KINDS = {
    "bytes": ("default", "blob"),
    "int": ("default", "numeric"),
    "ints": ("list", "numeric"),
}
_SET_LIMITS = (("stop-writes-count", "objects"), ("stop-writes-size", "data_used_bytes"))
_EVICTION_THRESHOLDS = (
    "evict-used-pct",
    "evict-mounts-pct",
    "evict-indexes-memory-pct",
    "evict-sys-memory-pct",
)
# Each overrides what a request asks for, so that a failing node can lose or hide a write.
_SHORTCUTS = {
    "write-commit-level-override": "master",
    "read-consistency-level-override": "one",
    "disable-write-dup-res": "true",
}


class Cluster:
    """The settings, indexes, clock and health of one namespace, from info commands."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self.most_nodes = 1
        self._connection = connection
        self._namespace = namespace
        self._clock_offset = time.time() - time.monotonic()
        known = self._on_one_node(lambda ask: ask("namespaces")).split(";")
        if namespace not in known:
            raise UsageError(
                f"Aerospike at {connection.hosts} has no namespace {namespace!r}. "
                f"Use one of {', '.join(known)}, or add it to the server's configuration."
            )
        settings = self._on_one_node(self._settings)
        self.is_strongly_consistent = settings.get("strong-consistency") == "true"
        self.needs_durable_deletes = (
            self.is_strongly_consistent or settings.get("disallow-expunge") == "true"
        )

    def describe(self) -> Facts:
        return self._on_one_node(self._facts)

    def describe_nodes(self) -> dict[str, Facts]:
        def facts(ask: _Ask) -> Facts:
            return self._facts(ask)._replace(full_sets=self._full_sets(ask))

        return self._on_every_node(facts)

    def create_index(self, index: SecondaryIndex) -> None:
        # The client's own call blocks for two seconds.
        def create(ask: _Ask) -> str:
            shape, kind = _INDEX_KINDS[index.kind]
            if version_numbers(ask("build")) >= (8, 1):
                source = f"namespace={self._namespace};bin={index.bin};type={kind}"
            else:
                source = f"ns={self._namespace};indexdata={index.bin},{kind}"
            return ask(
                f"sindex-create:{source};set={index.set_name};indexname={index.name};"
                f"indextype={shape}"
            )

        self._on_one_node(create)

    def now(self) -> float:
        self._refresh()
        return time.monotonic() + self._clock_offset

    def record_count(self) -> int:
        """Return about how many records the namespace had within the last minute."""
        self._refresh()
        return self._record_count

    def is_settled(self) -> bool:
        try:
            client = self._connection.client()
            size = len(client.get_nodes())
            command = f"cluster-stable:size={size};namespace={self._namespace}"
            answers = list(client.info_all(command, _PROMPT_ANSWER).values())
        except AerospikeError:
            # This is also how a node says that the size is wrong, or that data is on the move.
            return False
        keys = {None if error else key for error, key in answers}
        if len(answers) != size or len(keys) != 1 or None in keys:
            return False
        self.most_nodes = max(self.most_nodes, size)
        return size == self.most_nodes

    def is_set_full(self, set_name: str) -> bool:
        """Return whether the set has reached a stop-writes limit on any node."""
        return any(set_name in names for names in self._on_every_node(self._full_sets).values())

    def _full_sets(self, ask: _Ask) -> list[str]:
        rows = (_fields(row, ":") for row in ask(f"sets/{self._namespace}").split(";") if row)
        return [
            row["set"]
            for row in rows
            if any(0 < int(row.get(limit, 0)) <= int(row[used]) for limit, used in _SET_LIMITS)
        ]

    def _racks(self, ask: _Ask) -> list[int]:
        """Return how many nodes each rack has. Only Enterprise Edition can be asked."""
        rows = (_fields(row, ":") for row in ask("racks:").split(";"))
        return [
            len(nodes.split(","))
            for row in rows
            if row.get("ns") == self._namespace
            for name, nodes in row.items()
            if name.startswith("rack_")
        ]

    def _refresh(self) -> None:
        if time.monotonic() - self._settings_read_at > _FRESH_SECONDS:
            self._on_one_node(self._settings)

    def _facts(self, ask: _Ask) -> Facts:
        settings, build = self._settings(ask), ask("build")
        version = version_numbers(build)
        keyword = "namespace" if version >= (8, 1) else "ns"
        rows = [
            _fields(row, ":") for row in ask(f"sindex-list:{keyword}={self._namespace}").split(";")
        ]
        service = _fields(ask("get-config:context=service"), ";")
        is_strong = settings["strong-consistency"] == "true"
        cache, file = (
            int(settings.get(f"storage-engine.{name}", 0))
            for name in ("post-write-cache", "filesize")
        )
        facts = Facts(
            product=(
                _fields(ask("release"), ";")["edition"] if version >= (8, 1, 1) else ask("edition")
            ),
            version=build,
            nodes=int(settings["ns_cluster_size"]),
            expires_records=settings["nsup-period"] != "0",
            shortens_ttls=settings.get("apply-ttl-reductions") != "false",
            record_limit=int(settings.get("max-record-size", 0)),
            persistent=any(".file[" in name or ".device[" in name for name in settings)
            and settings.get("storage-engine.cold-start-empty") != "true",
            # Set indexes are listed too, and have no state.
            indexes={row["indexname"]: row["state"] == "RW" for row in rows if "state" in row},
            copies=int(settings["effective_replication_factor"]),
            least_nodes=None if is_strong else int(service["min-cluster-size"]),
            newest_write_wins=is_strong
            or settings.get("conflict-resolution-policy") == "last-update-time",
            evicts=any(
                name.endswith(_EVICTION_THRESHOLDS) and value != "0"
                for name, value in settings.items()
            ),
            accepts_writes="true"
            not in (settings["stop_writes"], settings["clock_skew_stop_writes"]),
            shortcuts=tuple(
                f"{name} {value}"
                for name, value in _SHORTCUTS.items()
                if settings.get(name) == value
            ),
            cached_share=cache / file if file else 0,
        )
        return facts if facts.is_community_edition else facts._replace(racks=self._racks(ask))

    def _settings(self, ask: _Ask) -> dict[str, str]:
        """Read the namespace's settings and statistics, and note its size and clock."""
        asked_at = time.monotonic()
        settings = _fields(ask(f"namespace/{self._namespace}"), ";")
        answered_at = time.monotonic()
        self.most_nodes = max(self.most_nodes, int(settings["ns_cluster_size"]))
        self._record_count = int(settings["master_objects"]) * int(settings["ns_cluster_size"])
        # The server tells whole seconds, so the estimate moves only as far as it is proved wrong.
        second = _AEROSPIKE_EPOCH + int(settings["current_time"])
        least, most = second - answered_at, second + 1 - asked_at
        self._clock_offset = min(max(self._clock_offset, least), most)
        self._settings_read_at = answered_at
        return settings

    def _on_one_node(self, dialogue: Callable[[_Ask], T]) -> T:
        """All questions go to the same node, because versions differ during an upgrade."""

        def request(client: aerospike.Client, limits: Policy) -> T:
            name = randomness.choice(list(_addresses(client)))
            return dialogue(partial(_ask, client, limits, name))

        return self._connection.run(request)

    def _on_every_node(self, dialogue: Callable[[_Ask], T]) -> dict[str, T]:
        def request(client: aerospike.Client, limits: Policy) -> dict[str, T]:
            return {
                f"{name} at {address}": dialogue(partial(_ask, client, limits, name))
                for name, address in _addresses(client).items()
            }

        return self._connection.run(request)


def _addresses(client: aerospike.Client) -> dict[str, str]:
    """Return each node's address, by its name."""
    if not (nodes := client.get_node_names()):
        raise codes.failure(codes.NO_RESPONSE)
    return {node["node_name"]: f"{node['address']}:{node['port']}" for node in nodes}


def _ask(client: aerospike.Client, limits: Policy, node: str, command: str) -> str:
    try:
        answer = client.info_single_node(command, node, {"timeout": limits["socket_timeout"]})
    except ParamError as error:
        # The node has left since it was chosen.
        raise codes.failure(codes.NO_RESPONSE) from error
    return answer.partition("\t")[2].strip()


def _fields(text: str, separator: str) -> dict[str, str]:
    return dict(field.split("=", 1) for field in text.split(separator) if "=" in field)
