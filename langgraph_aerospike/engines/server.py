"""The record protocol on an Aerospike cluster."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any, TypeVar

import aerospike
from aerospike import exception, predicates
from aerospike_helpers import expressions
from aerospike_helpers.batch import records as batch
from msgspec import Struct

from langgraph_aerospike.engines import codes
from langgraph_aerospike.engines.connection import Connection, Policy
from langgraph_aerospike.engines.protocol import FOREVER, KEEP, Bins, Facts, Guard, Index, Record
from langgraph_aerospike.errors import UsageError

T = TypeVar("T")
_Key = tuple[str, str, None, bytearray]

_NO_EXPIRY = 0xFFFFFFFF
_PARTITIONS = 4096
_BATCH_ROWS = 500
_SCAN_ROWS = 10_000
_SET, _APPEND = aerospike.OPERATOR_WRITE, aerospike.OPERATOR_APPEND
_NULL = aerospike.null()
_READ = {
    # Otherwise a node that is catching up answers with its stale copy.
    "read_mode_ap": aerospike.POLICY_READ_MODE_AP_ALL,
    # A namespace can be set to extend TTLs on read, which would outrun a thread's other records.
    "read_touch_ttl_percent": -1,
}
_WRITE = {"commit_level": aerospike.POLICY_COMMIT_LEVEL_ALL, "gen": aerospike.POLICY_GEN_IGNORE}
_CREATE = {**_WRITE, "exists": aerospike.POLICY_EXISTS_CREATE}
# A guard needs this, because the server skips the filter of a write that creates the record.
_UPDATE = {**_WRITE, "exists": aerospike.POLICY_EXISTS_UPDATE}
_INDEX_KINDS = {
    "bytes": "indextype=default;type=blob",
    "int": "indextype=default;type=numeric",
    "ints": "indextype=list;type=numeric",
}


class AerospikeEngine:
    """An `Engine` whose records are those of one namespace of a cluster."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self.timeout = connection.timeout
        self._connection = connection
        self._run = connection.run
        self._namespace = namespace
        known = self._info("namespaces").split(";")
        if namespace not in known:
            connection.close()
            raise UsageError(
                f"Aerospike at {connection.hosts} has no namespace {namespace!r}. "
                f"Use one of {', '.join(known)}, or add it to the server's configuration."
            )

    @property
    def disruptions(self) -> int:
        return self._connection.disruptions

    def read(self, set_name: str, key: bytes, only: str = "") -> Record | None:
        def request(client: aerospike.Client, limits: Policy) -> Record | None:
            at, policy = self._key(set_name, key), limits | _READ
            try:
                _, meta, bins = (
                    client.select(at, [only], policy) if only else client.get(at, policy)
                )
            except exception.RecordNotFound:
                return None
            return Record(key, bins, _ttl(meta))

        return self._run(request)

    def read_many(self, set_name: str, keys: Sequence[bytes]) -> list[Bins | None]:
        if len(keys) == 1:
            record = self.read(set_name, keys[0])
            return [record.bins if record else None]
        rows = self._read_rows(set_name, keys, {})
        return [row.record[2] if row.result == codes.OK else None for row in rows]

    def exists_many(self, set_name: str, keys: Sequence[bytes]) -> list[bool]:
        return [row.result == codes.OK for row in self._read_rows(set_name, keys, {"bins": []})]

    def swap(
        self, set_name: str, key: bytes, equal: Guard | None, bins: Bins, append: Bins, ttl: int
    ) -> bool:
        steps = _writes(bins)
        for name, tail in append.items():
            steps.append({"op": _APPEND, "bin": name, "val": tail})
        if equal is None:
            policy: Policy = {**_CREATE, "ttl": ttl}
        else:
            policy = {**_UPDATE, "ttl": ttl, "expressions": _filter(expressions.Eq, equal)}
        write = _SingleWrite(self._key(set_name, key), steps, policy)
        return self._run(write.send, write.wait_for_server)

    def overwrite(self, set_name: str, key: bytes, bins: Bins) -> bool:
        write = _SingleWrite(self._key(set_name, key), _writes(bins), {**_UPDATE, "ttl": KEEP})
        return self._run(write.send, write.wait_for_server)

    def write_many(
        self,
        set_name: str,
        records: Mapping[bytes, Bins],
        ttl: int,
        at_most: Guard | None = None,
        *,
        create: bool = True,
    ) -> None:
        exists = aerospike.POLICY_EXISTS_IGNORE if create else aerospike.POLICY_EXISTS_UPDATE
        policy = {**_WRITE, "ttl": ttl, "exists": exists, **_at_most(at_most)}

        def request(some: list[bytes], client: aerospike.Client, limits: Policy) -> None:
            rows = [
                batch.Write(self._key(set_name, key), _writes(records[key]), policy=policy)
                for key in some
            ]
            _checked_rows(client.batch_write(batch.BatchRecords(rows), limits), len(rows))

        if len(records) == 1:
            # A batch costs twice what a single write does.
            ((key, bins),) = records.items()
            self._run(_SingleWrite(self._key(set_name, key), _writes(bins), policy).send)
            return
        for some in _batches(records):
            self._run(partial(request, some))

    def remove_many(
        self, set_name: str, keys: Sequence[bytes], at_most: Guard | None = None
    ) -> int:
        def request(some: list[bytes], client: aerospike.Client, limits: Policy) -> int:
            rows = [self._key(set_name, key) for key in some]
            answer = client.batch_remove(rows, limits, _at_most(at_most))
            return sum(row.result == codes.OK for row in _checked_rows(answer, len(rows)))

        return sum(self._run(partial(request, some)) for some in _batches(keys))

    def find(self, index: Index, match: bytes | int | range, bins: Sequence[str]) -> list[Record]:
        if isinstance(match, range):
            predicate = predicates.between(index.bin, match.start, match.stop - 1)
        elif index.kind == "ints":
            predicate = predicates.contains(index.bin, aerospike.INDEX_TYPE_LIST, match)
        else:
            predicate = predicates.equals(index.bin, match)  # type: ignore[arg-type]
        return self._query(index.set_name, bins, predicate, {})

    def scan(self, set_name: str, bins: Sequence[str]) -> Iterator[Record]:
        # A slice of partitions is read whole, so it is safe to retry and holds no cursor.
        begin, count = 0, 16
        while begin < _PARTITIONS:
            count = min(count, _PARTITIONS - begin)
            partitions = {"partition_filter": {"begin": begin, "count": count}}
            records = self._query(set_name, bins, None, partitions)
            yield from records
            begin += count
            count = max(1, count * _SCAN_ROWS // max(len(records), _SCAN_ROWS // 16))

    def create_index(self, index: Index) -> None:
        # The client's own call blocks for two seconds.
        self._info(
            f"sindex-create:namespace={self._namespace};set={index.set_name};"
            f"indexname={index.name};bin={index.bin};{_INDEX_KINDS[index.kind]}"
        )

    def describe(self) -> Facts:
        settings = _fields(self._info(f"namespace/{self._namespace}"), ";")
        listing = self._info(f"sindex-list:namespace={self._namespace}")
        indexes = [_fields(line, ":") for line in listing.split(";") if line]
        return Facts(
            product=self._info("edition"),
            version=self._info("build"),
            nodes=int(settings["ns_cluster_size"]),
            expires_records=settings["nsup-period"] != "0",
            record_limit=int(settings["max-record-size"]),
            persistent=any(".file[" in name or ".device[" in name for name in settings),
            indexes={index["indexname"]: index["state"] == "RW" for index in indexes},
            copies=int(settings["effective_replication_factor"]),
            newest_write_wins=settings["strong-consistency"] == "true"
            or settings.get("conflict-resolution-policy") == "last-update-time",
            evicts=any(
                "evict" in name and name.endswith(("used-pct", "memory-pct")) and value != "0"
                for name, value in settings.items()
            ),
            accepts_writes=settings["stop_writes"] == "false",
        )

    def close(self) -> None:
        self._connection.close()

    def _key(self, set_name: str, key: bytes) -> _Key:
        # Keys are digests already, so queries return them as they were given.
        return (self._namespace, set_name, None, bytearray(key))

    def _read_rows(self, set_name: str, keys: Sequence[bytes], options: Policy) -> Iterator[Any]:
        def request(some: list[bytes], client: aerospike.Client, limits: Policy) -> list[Any]:
            rows = [self._key(set_name, key) for key in some]
            return _checked_rows(
                client.batch_read(rows, policy=limits | _READ, **options), len(rows)
            )

        return (row for some in _batches(keys) for row in self._run(partial(request, some)))

    def _query(
        self, set_name: str, bins: Sequence[str], predicate: Any, policy: Policy
    ) -> list[Record]:
        def request(client: aerospike.Client, limits: Policy) -> list[Any]:
            query = client.query(self._namespace, set_name)
            query.select(*bins)
            if predicate is not None:
                query.where(predicate)
            # A short query can miss records while partitions move.
            long = {"expected_duration": aerospike.QUERY_DURATION_LONG}
            try:
                return query.results(limits | policy | long)
            except exception.ForbiddenError as error:
                raise codes.failure(codes.QUERY_QUEUE_FULL) from error

        return [Record(bytes(key[3]), bins, _ttl(meta)) for key, meta, bins in self._run(request)]

    def _info(self, command: str) -> str:
        def request(client: aerospike.Client, limits: Policy) -> str:
            return client.info_random_node(command, {"timeout": limits["socket_timeout"]})

        return self._run(request).partition("\t")[2].strip()


class _SingleWrite(Struct):
    """A change to one record, and what to do when its answer is lost."""

    key: _Key
    steps: list[Any]
    policy: Policy

    def send(self, client: aerospike.Client, limits: Policy) -> bool:
        """Return whether the record met the policy's conditions."""
        try:
            client.operate(self.key, self.steps, policy=self.policy | limits)
        except (exception.FilteredOut, exception.RecordNotFound, exception.RecordExistsError):
            return False
        return True

    def wait_for_server(self, client: aerospike.Client, limits: Policy) -> bool:
        """Do not send again: others may have written since, or a restart lost what it needs."""
        client.exists(self.key, limits | _READ)
        return False


def _checked_rows(answer: Any, expected: int) -> list[Any]:
    """Batch calls do not raise, and a row that got no answer must not pass for absent."""
    rows: list[Any] = answer.batch_records
    failed = {row.result for row in rows} - {codes.OK, codes.NOT_FOUND, codes.FILTERED_OUT}
    if failed:
        # The server's codes are positive, and say more than the client's.
        raise codes.failure(max(failed))
    if answer.result not in (codes.OK, codes.SOME_ROWS_FAILED):
        raise codes.failure(answer.result)
    if len(rows) != expected:
        raise codes.failure(codes.NO_RESPONSE)
    return rows


def _batches(items: Collection[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while some := list(islice(remaining, _BATCH_ROWS)):
        yield some


def _writes(bins: Bins) -> list[dict[str, Any]]:
    steps = []
    for name, value in bins.items():
        steps.append({"op": _SET, "bin": name, "val": _NULL if value is None else value})
    return steps


def _filter(compare: Any, guard: Guard) -> list[Any]:
    # Compiling takes longer than the rest of a request's set-up, so only the number is filled in.
    comparison, the_bin, (operator, result_type, _, children) = _compiled(compare, guard.bin)
    return [comparison, the_bin, (operator, result_type, {"val": guard.value}, children)]


@cache
def _compiled(compare: Any, bin_name: str) -> Any:
    return compare(expressions.IntBin(bin_name), 0).compile()


def _at_most(guard: Guard | None) -> Policy:
    return {} if guard is None else {"expressions": _filter(expressions.LE, guard)}


def _ttl(meta: Mapping[str, int]) -> int:
    return FOREVER if meta["ttl"] in (_NO_EXPIRY, FOREVER) else meta["ttl"]


def _fields(text: str, separator: str) -> dict[str, str]:
    return dict(field.split("=", 1) for field in text.split(separator) if "=" in field)
