"""The record protocol on an Aerospike cluster."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import aerospike
from aerospike import exception, predicates
from aerospike_helpers import expressions
from aerospike_helpers.batch import records as batch
from msgspec import Struct

from langgraph_aerospike.engines import client_settings, codes
from langgraph_aerospike.engines.cluster import Cluster
from langgraph_aerospike.engines.connection import Connection, Policy, code_of, is_in_doubt
from langgraph_aerospike.engines.protocol import (
    FOREVER,
    KEEP,
    Bins,
    Facts,
    FullError,
    Guard,
    Record,
    SecondaryIndex,
)
from langgraph_aerospike.engines.query_ids import reseed_if_forked
from langgraph_aerospike.engines.slices import Slice
from langgraph_aerospike.errors import RefusedError, UsageError
from langgraph_aerospike.runtime import telemetry

T = TypeVar("T")
_Key = tuple[str, str, None, bytearray]

_NO_EXPIRY = 0xFFFFFFFF
_BATCH_ROWS = 500
_INLINE_ROWS = 16
_SET, _APPEND = aerospike.OPERATOR_WRITE, aerospike.OPERATOR_APPEND
_NULL = aerospike.null()
# These policies are spelled out, so that the defaults of a caller's client change nothing.
_FROM_MASTER = {"replica": aerospike.POLICY_REPLICA_SEQUENCE, "deserialize": True}
# A short query can miss records while partitions move.
_QUERY = {**_FROM_MASTER, "expected_duration": aerospike.QUERY_DURATION_LONG}
_READ = {
    **_FROM_MASTER,
    "read_mode_sc": aerospike.POLICY_READ_MODE_SC_SESSION,
    # Otherwise a node that is catching up answers with its stale copy.
    "read_mode_ap": aerospike.POLICY_READ_MODE_AP_ALL,
    # A namespace can be set to extend TTLs on read, which would outrun a map's other records.
    "read_touch_ttl_percent": -1,
}
# Under strong consistency, the default can hide what another process has just written.
# Community Edition refuses this mode.
_LINEAR = {"read_mode_sc": aerospike.POLICY_READ_MODE_SC_LINEARIZE}
_WRITE = {"commit_level": aerospike.POLICY_COMMIT_LEVEL_ALL, "gen": aerospike.POLICY_GEN_IGNORE}
_CREATE = {**_WRITE, "exists": aerospike.POLICY_EXISTS_CREATE}
_UPSERT = {**_WRITE, "exists": aerospike.POLICY_EXISTS_IGNORE}
# A guard needs this, because the server skips the filter of a write that creates the record.
_UPDATE = {**_WRITE, "exists": aerospike.POLICY_EXISTS_UPDATE}


class AerospikeEngine:
    """An `Engine` whose records are those of one namespace of a cluster."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self.timeout = connection.timeout
        self.location: Mapping[str, str | int] = {
            "db.system.name": "aerospike",
            "db.namespace": namespace,
            "server.address": connection.seed[0],
            "server.port": connection.seed[1],
        }
        self._connection = connection
        self._run = connection.run
        self._namespace = namespace
        self._batch_rows = _BATCH_ROWS
        try:
            defaults = connection.client().get_policies()
            client_settings.refuse_sent_keys(defaults)
            self._cluster = Cluster(connection, namespace)
            self._check_client(defaults)
        except BaseException:
            connection.close()
            raise
        durable = self._cluster.needs_durable_deletes or defaults["batch_remove"]["durable_delete"]
        self._reading = _READ | _LINEAR if self._cluster.is_strongly_consistent else _READ
        self._removal = {**_WRITE, "durable_delete": durable}

    @property
    def disruptions(self) -> int:
        return self._connection.disruptions

    @property
    def most_nodes(self) -> int:
        return self._cluster.most_nodes

    def now(self) -> float:
        return self._cluster.now()

    def is_settled(self) -> bool:
        return self._cluster.is_settled()

    def read(self, set_name: str, key: bytes, only: Sequence[str] = ()) -> Record | None:
        def request(client: aerospike.Client, limits: Policy) -> Record | None:
            at, policy = self._key(set_name, key), limits | self._reading
            try:
                _, meta, bins = (
                    client.select(at, [*only], policy) if only else client.get(at, policy)
                )
            except exception.RecordNotFound:
                return None
            telemetry.count_bytes("receive", set_name, (bins,))
            return Record(key, bins, _ttl(meta))

        return self._run(request)

    def read_many(
        self, set_name: str, keys: Sequence[bytes], only: Sequence[str] = ()
    ) -> list[Record | None]:
        if len(keys) == 1:
            return [self.read(set_name, keys[0], only)]
        rows = self._read_rows(set_name, keys, {"bins": [*only]} if only else {})
        found = [
            Record(key, row.record[2], _ttl(row.record[1])) if row.result == codes.OK else None
            for key, row in zip(keys, rows, strict=True)
        ]
        telemetry.count_bytes("receive", set_name, (record.bins for record in found if record))
        return found

    def exists_many(self, set_name: str, keys: Sequence[bytes]) -> list[bool]:
        return [row.result == codes.OK for row in self._read_rows(set_name, keys, {"bins": []})]

    def swap(
        self, set_name: str, key: bytes, equal: Guard | None, bins: Bins, append: Bins, ttl: int
    ) -> bool:
        telemetry.count_bytes("transmit", set_name, (bins, append))
        steps = _writes(bins)
        for name, tail in append.items():
            steps.append({"op": _APPEND, "bin": name, "val": tail})
        if equal is None:
            policy: Policy = {**_CREATE, "ttl": ttl}
        else:
            policy = {**_UPDATE, "ttl": ttl, "expressions": _filter(expressions.Eq, equal)}
        write = _SingleWrite(self._key(set_name, key), steps, policy)
        return self._write(set_name, write.send, write.wait_for_server)

    def overwrite(self, set_name: str, key: bytes, bins: Bins) -> bool:
        write = _SingleWrite(self._key(set_name, key), _writes(bins), {**_UPDATE, "ttl": KEEP})
        return self._write(set_name, write.send_unguarded, write.wait_for_server)

    def write_many(
        self,
        set_name: str,
        records: Mapping[bytes, Bins],
        ttl: int,
        at_most: Guard | None = None,
        *,
        create: bool = True,
    ) -> None:
        telemetry.count_bytes("transmit", set_name, records.values())
        policy = {**(_UPSERT if create else _UPDATE), "ttl": ttl, **_at_most(at_most)}

        def request(some: Sequence[bytes], client: aerospike.Client, limits: Policy) -> None:
            rows = [
                batch.Write(self._key(set_name, key), _writes(records[key]), policy=policy)
                for key in some
            ]
            answer = client.batch_write(batch.BatchRecords(rows), limits | _inline_if_few(rows))
            _checked_rows(answer, len(rows))

        if len(records) == 1:
            # A batch costs twice what a single write does.
            ((key, bins),) = records.items()
            self._write(
                set_name, _SingleWrite(self._key(set_name, key), _writes(bins), policy).send
            )
        else:
            self._in_batches(
                list(records), lambda some: self._write(set_name, partial(request, some))
            )

    def remove(self, set_name: str, key: bytes, equal: Guard) -> bool:
        policy = {**self._removal, "expressions": _filter(expressions.Eq, equal)}

        def request(client: aerospike.Client, limits: Policy) -> bool:
            try:
                client.remove(self._key(set_name, key), policy=policy | limits)
            except (exception.FilteredOut, exception.RecordNotFound) as error:
                if is_in_doubt(error):
                    raise
                return False
            return True

        return self._run(request)

    def remove_many(
        self, set_name: str, keys: Sequence[bytes], at_most: Guard | None = None
    ) -> int:
        def request(some: Sequence[bytes], client: aerospike.Client, limits: Policy) -> int:
            rows = [self._key(set_name, key) for key in some]
            answer = client.batch_remove(rows, limits, self._removal | _at_most(at_most))
            return sum(row.result == codes.OK for row in _checked_rows(answer, len(rows)))

        return sum(self._in_batches(keys, lambda some: self._run(partial(request, some))))

    def find(
        self, index: SecondaryIndex, match: bytes | int | range, bins: Sequence[str]
    ) -> list[Record]:
        def request(client: aerospike.Client, limits: Policy) -> dict[bytes, Record]:
            query = client.query(self._namespace, index.set_name)
            query.select(*bins)
            query.where(_predicate(index, match))
            return _results(query, index.set_name, limits)

        return [] if match == range(0) else list(self._run(request).values())

    def sample(
        self, index: SecondaryIndex, match: range, bins: Sequence[str], most: int
    ) -> tuple[list[Record], bool]:
        def request(client: aerospike.Client, limits: Policy) -> dict[bytes, Record]:
            query = client.query(self._namespace, index.set_name)
            # A record with none of the bins would count towards a node's share without being
            # sent, and the client would take the short page for the last.
            query.select(*{*bins, index.bin})
            query.where(_predicate(index, match))
            query.max_records = most + 1
            query.paginate()
            found: dict[bytes, Record] = {}
            # Each node gets an equal share of a page, so a short page need not be the last.
            while len(found) <= most and not query.is_done():
                found |= _results(query, index.set_name, limits)
            return found

        records = list(self._run(request).values()) if match else []
        if index.bin not in bins:
            for record in records:
                record.bins = {name: record.bins[name] for name in bins if name in record.bins}
        return records[:most], len(records) <= most

    def scan(
        self, set_name: str, bins: Sequence[str], *, written_since: float = 0
    ) -> Iterator[Record]:
        policy = _written_since(written_since)
        ahead = Slice(self._cluster.record_count(), self._connection.attempt_seconds)

        def request(client: aerospike.Client, limits: Policy) -> dict[bytes, Record]:
            query = client.query(self._namespace, set_name)
            query.select(*bins)
            partitions: Policy = {"partition_filter": {"begin": ahead.begin, "count": ahead.count}}
            if ahead.count > 1:
                # Rows that keep coming must not use up the time for a smaller slice.
                limits = limits | {"total_timeout": limits["socket_timeout"]}
            started = time.monotonic()
            try:
                records = _results(query, set_name, limits | policy | partitions)
            except exception.AerospikeError:
                ahead.shrink()
                raise
            ahead.advance(len(records), time.monotonic() - started)
            return records

        while ahead.count:
            yield from self._run(request).values()

    def create_index(self, index: SecondaryIndex) -> None:
        self._cluster.create_index(index)

    def describe(self) -> Facts:
        return self._cluster.describe()

    def describe_nodes(self) -> dict[str, Facts]:
        return self._cluster.describe_nodes()

    def close(self) -> None:
        self._connection.close()

    def _check_client(self, defaults: client_settings.Policies) -> None:
        client_settings.check_overrides(
            defaults,
            is_ours=self._connection.owns_client,
            is_strongly_consistent=self._cluster.is_strongly_consistent,
        )
        features = client_settings.enterprise_features(defaults)
        if features and self.describe().is_community_edition:
            raise UsageError(
                f"Aerospike at {self._connection.hosts} is Community Edition, which has no "
                f"{' or '.join(features)}. Remove that from the URL or the client's settings."
            )

    def _key(self, set_name: str, key: bytes) -> _Key:
        # Keys are digests already, so queries return them as they were given.
        return (self._namespace, set_name, None, bytearray(key))

    def _write(self, set_name: str, *requests: Callable[[aerospike.Client, Policy], T]) -> T:
        try:
            return self._run(*requests)
        except RefusedError as error:
            # A set's limit shares its result code with unrelated refusals.
            if code_of(error) == codes.FORBIDDEN and self._cluster.is_set_full(set_name):
                raise FullError(
                    f"Aerospike at {self._connection.hosts} refused: the set {set_name} is full. "
                    "Raise its stop-writes-count or stop-writes-size, or delete threads or "
                    "memories."
                ) from error
            raise

    def _in_batches(self, keys: Sequence[bytes], send: Callable[[Sequence[bytes]], T]) -> list[T]:
        """Send the keys in batches, which shrink until they are under batch-max-requests."""
        answers, start = [], 0
        while some := keys[start : start + self._batch_rows]:
            try:
                answers.append(send(some))
            except RefusedError as error:
                if code_of(error) != codes.BATCH_TOO_LARGE or len(some) == 1:
                    raise
                self._batch_rows = len(some) // 2
            else:
                start += len(some)
        return answers

    def _read_rows(self, set_name: str, keys: Sequence[bytes], options: Policy) -> Iterator[Any]:
        def request(some: Sequence[bytes], client: aerospike.Client, limits: Policy) -> list[Any]:
            rows = [self._key(set_name, key) for key in some]
            policy = limits | self._reading | _inline_if_few(rows)
            return _checked_rows(client.batch_read(rows, policy=policy, **options), len(rows))

        batches = self._in_batches(keys, lambda some: self._run(partial(request, some)))
        return (row for rows in batches for row in rows)


class _SingleWrite(Struct):
    """A change to one record, and what to do when its answer is lost."""

    key: _Key
    steps: list[Any]
    policy: Policy

    def send(self, client: aerospike.Client, limits: Policy, meta: Any = None) -> bool:
        """Return whether the record met the policy's conditions."""
        try:
            client.operate(self.key, self.steps, meta, self.policy | limits)
        except (
            exception.FilteredOut,
            exception.RecordNotFound,
            exception.RecordExistsError,
        ) as error:
            # The client sent it twice, and the second may have failed because the first landed.
            if is_in_doubt(error):
                raise
            return False
        return True

    def send_unguarded(self, client: aerospike.Client, limits: Policy) -> bool:
        """If the client may send it twice, only the record's generation can stop the second."""
        if not client.get_policies()["operate"]["max_retries"]:
            return self.send(client, limits)
        _, meta = client.exists(self.key, limits | _READ)
        return meta is not None and self.send(
            client, limits | {"gen": aerospike.POLICY_GEN_EQ}, {"gen": meta["gen"]}
        )

    def wait_for_server(self, client: aerospike.Client, limits: Policy) -> bool:
        """Do not send again: others may have written since, or a restart lost what it needs."""
        client.exists(self.key, limits | _READ)
        return False


def _predicate(index: SecondaryIndex, match: bytes | int | range) -> Any:
    if isinstance(match, range):
        shape = aerospike.INDEX_TYPE_LIST if index.kind == "ints" else aerospike.INDEX_TYPE_DEFAULT
        return predicates.range(index.bin, shape, match.start, match.stop - 1)
    if index.kind == "ints":
        return predicates.contains(index.bin, aerospike.INDEX_TYPE_LIST, match)
    return predicates.equals(index.bin, match)  # type: ignore[arg-type]


def _results(query: aerospike.Query, set_name: str, policy: Policy) -> dict[bytes, Record]:
    """Run a query. A list with several values in a range can match more than once."""
    reseed_if_forked()
    try:
        rows = query.results(policy | _QUERY)
    except exception.ForbiddenError as error:
        # For a query, this means that the server's query threads are all in use.
        raise codes.failure(codes.QUERY_QUEUE_FULL) from error
    except exception.ParamError as error:
        # The client says this once it has lost every node.
        if "not supported by connected server" in error.args[1]:
            raise codes.failure(codes.NO_RESPONSE) from error
        raise
    telemetry.count_bytes("receive", set_name, (bins for _, _, bins in rows))
    records = (Record(bytes(key[3]), bins, _ttl(meta)) for key, meta, bins in rows)
    return {record.key: record for record in records}


def _inline_if_few(rows: Sequence[object]) -> Policy:
    """For a few rows, one server thread that does them in turn is quicker than handing them out."""
    return {"allow_inline_ssd": len(rows) <= _INLINE_ROWS}


def _checked_rows(answer: Any, expected: int) -> list[Any]:
    """Batch calls do not raise, and a row that got no answer must not pass for absent."""
    rows: list[Any] = answer.batch_records
    failed = {row.result for row in rows} - {codes.OK, codes.NOT_FOUND, codes.FILTERED_OUT}
    failed |= {answer.result} - {codes.OK, codes.SOME_ROWS_FAILED}
    if failed:
        # The server's codes are positive, and say more than the client's.
        raise codes.failure(max(failed))
    if len(rows) != expected:
        raise codes.failure(codes.NO_RESPONSE)
    return rows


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


def _written_since(moment: float) -> Policy:
    """The server has each record's last write in its primary index, so this reads no record."""
    if moment <= 0:
        return {}
    # It keeps whole milliseconds, and compares in nanoseconds.
    nanoseconds = int(moment * 1000) * 1_000_000
    return {"expressions": expressions.GE(expressions.LastUpdateTime(), nanoseconds).compile()}


def _ttl(meta: Mapping[str, int]) -> int:
    return FOREVER if meta["ttl"] in (_NO_EXPIRY, FOREVER) else meta["ttl"]
