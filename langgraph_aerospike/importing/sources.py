"""Reading another saver's history one checkpoint at a time, without changing it.

`list()` will not do: it loads everything at once, drops the task paths that order writes,
and on Aerospike's own saver cannot list all threads or all namespaces.
"""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import aerospike
import ormsgpack
from aerospike import predicates
from aerospike.exception import RecordNotFound
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike import compat
from langgraph_aerospike.checkpoints.model import config_of
from langgraph_aerospike.errors import NotFoundError, UsageError


class Saved(NamedTuple):
    """One checkpoint, as a source has it."""

    checkpoint: Any
    metadata: Any
    parent_id: str
    writes: list[tuple[str, str, str, Any]]
    """Task path, task id, channel and value, in the order of the run."""


class Source(Protocol):
    """Another saver's history."""

    serde: SerializerProtocol

    def thread_ids(self) -> list[str]: ...

    def checkpoint_ids(self, thread_id: str) -> list[tuple[str, str]]:
        """Return the namespace and id of each of a thread's checkpoints."""

    def load(self, thread_id: str, namespace: str, checkpoint_id: str) -> Saved: ...


def of_saver(saver: Any) -> Source:
    kinds = {kind.__name__ for kind in type(saver).__mro__}
    if (
        not isinstance(saver, BaseCheckpointSaver)
        or {"AsyncPostgresSaver", "AsyncSqliteSaver"} & kinds
    ):
        raise UsageError(
            "source_saver must be an open sync saver, such as PostgresSaver or SqliteSaver."
        )
    saver = copy.copy(saver)
    if "PostgresSaver" in kinds:
        return _SqlSource(saver, lambda: compat.postgres_cursor(saver), "checkpoint_writes", "%s")
    if "SqliteSaver" in kinds:
        return _SqlSource(saver, lambda: saver.cursor(transaction=False), "writes", "?")
    if hasattr(saver, "set_cp"):
        return AerospikeSource(saver.client, saver.ns, saver.set_cp, saver.set_writes, saver.serde)
    return _AnySource(saver)


def is_stock(serde: SerializerProtocol) -> bool:
    inner = serde.serde if type(serde) is EncryptedSerializer else serde
    return type(inner) is JsonPlusSerializer


def verbatim(serde: SerializerProtocol) -> SerializerProtocol:
    """Return a stock serde that leaves objects as their bytes.

    The usual one turns an object whose class it cannot import into a plain dict, for good.
    """
    if isinstance(serde, EncryptedSerializer):
        return EncryptedSerializer(serde.cipher, verbatim(serde.serde))
    pickles = getattr(serde, "pickle_fallback", False)
    return compat.serde_with_hook(_keep_packed, pickle_fallback=pickles)


def _keep_packed(code: int, data: bytes) -> ormsgpack.Ext:
    if code == compat.EXT_TRANSCRIPT_REF:
        raise UsageError("transcripts cannot be imported")
    return ormsgpack.Ext(code, data)


class _AnySource:
    """Any sync saver, read through LangGraph's interface."""

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self._saver = saver
        self.serde = saver.serde

    def thread_ids(self) -> list[str]:
        found = (saved.config["configurable"]["thread_id"] for saved in self._saver.list(None))
        return list(dict.fromkeys(found))

    def checkpoint_ids(self, thread_id: str) -> list[tuple[str, str]]:
        listing = self._saver.list({"configurable": {"thread_id": thread_id}})
        return [(s.config["configurable"]["checkpoint_ns"], s.checkpoint["id"]) for s in listing]

    def load(self, thread_id: str, namespace: str, checkpoint_id: str) -> Saved:
        self._saver.serde = self.serde
        found = self._saver.get_tuple(config_of(thread_id, namespace, checkpoint_id))
        if found is None:
            raise NotFoundError("it was deleted during the import")
        writes = found.pending_writes or []
        paths = self._task_paths((thread_id, namespace, checkpoint_id), writes) if writes else {}
        parent_id = (
            found.parent_config["configurable"]["checkpoint_id"] if found.parent_config else ""
        )
        return Saved(
            found.checkpoint, found.metadata, parent_id, [(paths[w[:2]], *w) for w in writes]
        )

    def _task_paths(self, place: tuple[str, str, str], writes: list[Any]) -> dict[Any, str]:
        """Map each task and channel to a path. These are made up, and keep the order."""
        ranks = {task_id: n for n, task_id in enumerate(dict.fromkeys(w[0] for w in writes))}
        return {write[:2]: f"{ranks[write[0]]:08}" for write in writes}


class _SqlSource(_AnySource):
    """The Postgres or SQLite saver, whose tables also give ids and task paths."""

    def __init__(
        self, saver: Any, cursor: Callable[[], AbstractContextManager[Any]], writes: str, mark: str
    ) -> None:
        super().__init__(saver)
        self._cursor = cursor
        self._writes_table = writes
        self._mark = mark

    def thread_ids(self) -> list[str]:
        return [
            row[0] for row in self._rows("SELECT DISTINCT thread_id FROM checkpoints ORDER BY 1")
        ]

    def checkpoint_ids(self, thread_id: str) -> list[tuple[str, str]]:
        query = "SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ?"
        return self._rows(query, thread_id)

    def _task_paths(self, place: tuple[str, str, str], writes: list[Any]) -> dict[Any, str]:
        if not self._stores_task_paths:
            return super()._task_paths(place, writes)
        query = (
            f"SELECT task_id, channel, task_path FROM {self._writes_table} "
            "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
        )
        return {
            (str(task_id), channel): path for task_id, channel, path in self._rows(query, *place)
        }

    @cached_property
    def _stores_task_paths(self) -> bool:
        """An old SQLite file has no such column, and gets none if it is opened read-only."""
        with self._cursor() as cursor:
            cursor.execute(f"SELECT * FROM {self._writes_table} LIMIT 0")
            return any(column[0] == "task_path" for column in cursor.description)

    def _rows(self, query: str, *parameters: str) -> list[Any]:
        with self._cursor() as cursor:
            cursor.execute(query.replace("?", self._mark), parameters)
            return [
                tuple(row.values() if isinstance(row, dict) else row) for row in cursor.fetchall()
            ]


class AerospikeSource:
    """The records of `langgraph-checkpoint-aerospike`.

    They are read directly, because its `get_tuple` returns `None` for what it cannot
    decode, loses the order of writes, and can extend TTLs.
    """

    def __init__(
        self,
        client: aerospike.Client,
        namespace: str,
        checkpoints_set: str,
        writes_set: str,
        serde: SerializerProtocol,
    ) -> None:
        self.serde = serde
        self._client = client
        self._namespace = namespace
        self._checkpoints_set = checkpoints_set
        self._writes_set = writes_set

    def thread_ids(self) -> list[str]:
        found: set[str] = set()
        query = self._client.query(self._namespace, self._checkpoints_set)
        query.select("thread_id")
        query.foreach(lambda record: found.add(str(record[2]["thread_id"])))
        return sorted(found)

    def checkpoint_ids(self, thread_id: str) -> list[tuple[str, str]]:
        query = self._client.query(self._namespace, self._checkpoints_set)
        query.select("checkpoint_ns", "checkpoint_id")
        query.where(predicates.equals("thread_id", thread_id))
        return [(bins["checkpoint_ns"], bins["checkpoint_id"]) for _, _, bins in query.results()]

    def load(self, thread_id: str, namespace: str, checkpoint_id: str) -> Saved:
        key = f"{thread_id}|{namespace}|{checkpoint_id}"
        bins = self._bins(self._checkpoints_set, key)
        if not bins:
            raise NotFoundError("it was deleted, or expired, during the import")
        writes = self._bins(self._writes_set, key).get("writes", {}).values()
        ordered = sorted(writes, key=itemgetter("task_path", "task_id", "idx"))
        return Saved(
            self._decode(bins["cp_type"], bins["checkpoint"]),
            self._decode(bins["meta_type"], bins["metadata"]),
            bins.get("p_checkpoint_id") or "",
            [
                (w["task_path"], w["task_id"], w["channel"], self._decode(w["type"], w["value"]))
                for w in ordered
            ],
        )

    def _decode(self, kind: str, data: bytes) -> Any:
        return self.serde.loads_typed((kind, bytes(data)))

    def _bins(self, set_name: str, key: str) -> Any:
        try:
            return self._client.get(
                (self._namespace, set_name, key), {"read_touch_ttl_percent": -1}
            )[2]
        except RecordNotFound:
            return {}
