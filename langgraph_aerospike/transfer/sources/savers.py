"""Reading a saver's history one checkpoint at a time, without changing it.

`list()` will not do: it loads everything at once, drops the task paths that order writes,
and on Aerospike's own saver cannot list all threads or all namespaces.
"""

import copy
from typing import Any, Protocol

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_aerospike import compat
from langgraph_aerospike.checkpoints import (
    Contents,
    Extras,
    NamespacedId,
    Saved,
    Thread,
    Threads,
    config_of,
)
from langgraph_aerospike.errors import NotFoundError, UsageError
from langgraph_aerospike.transfer.sources.aerospike import AerospikeSource
from langgraph_aerospike.transfer.sources.sqlite import SqliteSource


class Source(Protocol):
    """A saver's history."""

    serde: SerializerProtocol

    def thread_ids(self) -> list[str]: ...

    def checkpoint_ids(self, thread_id: str) -> list[NamespacedId]: ...

    def load(self, thread_id: str, namespace: str, checkpoint_id: str) -> Saved: ...


def source_of_saver(saver: Any, argument: str = "source_saver") -> Source:
    """Savers are told apart by name, because their packages need not be installed."""
    kinds = {kind.__name__ for kind in type(saver).__mro__}
    if (
        not isinstance(saver, BaseCheckpointSaver)
        or {"AsyncPostgresSaver", "AsyncSqliteSaver"} & kinds
    ):
        raise UsageError(
            f"{argument} must be an open sync saver, such as PostgresSaver or SqliteSaver."
        )
    # A copy, so that the caller's saver keeps its serde.
    own: Any = copy.copy(saver)
    if "PostgresSaver" in kinds:
        return _PostgresSource(own)
    if "SqliteSaver" in kinds:
        return SqliteSource(own.conn, own.serde, own.lock)
    if hasattr(own, "set_cp"):  # Aerospike's own saver, whose class has the name of ours.
        return AerospikeSource(own.client, own.ns, own.set_cp, own.set_writes, own.serde)
    return _AnySource(own)


class OwnSource:
    """Our own threads, as a saver of another kind can take them. Reading extends no TTL."""

    def __init__(self, threads: Threads) -> None:
        self.threads = threads
        self.serde = threads.serde
        self.unreadable: list[str] = []
        """After `thread_ids`, the errors about threads that are too damaged to have an id."""

    def thread_ids(self) -> list[str]:
        found, self.unreadable = self.threads.ids()
        return found

    def checkpoint_ids(self, thread_id: str) -> list[NamespacedId]:
        return self.threads[thread_id].read(Contents.checkpoint_ids)

    def load(self, thread_id: str, namespace: str, checkpoint_id: str) -> Saved:
        return self._thread(thread_id).read(lambda now: now.portable(namespace, checkpoint_id))

    def extras(self, thread_id: str) -> Extras:
        return self._thread(thread_id).read(Contents.extras)

    def _thread(self, thread_id: str) -> Thread:
        return self.threads.using(self.serde)[thread_id]


class _AnySource:
    """Any sync saver, read through LangGraph's interface."""

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self._saver = saver

    @property
    def serde(self) -> SerializerProtocol:
        return self._saver.serde

    @serde.setter
    def serde(self, serde: SerializerProtocol) -> None:
        self._saver.serde = serde

    def thread_ids(self) -> list[str]:
        found = (saved.config["configurable"]["thread_id"] for saved in self._saver.list(None))
        return list(dict.fromkeys(found))

    def checkpoint_ids(self, thread_id: str) -> list[NamespacedId]:
        listing = self._saver.list({"configurable": {"thread_id": thread_id}})
        return [(s.config["configurable"]["checkpoint_ns"], s.checkpoint["id"]) for s in listing]

    def load(self, thread_id: str, namespace: str, checkpoint_id: str) -> Saved:
        found = self._saver.get_tuple(config_of(thread_id, namespace, checkpoint_id))
        if found is None:
            raise NotFoundError("it was deleted meanwhile")
        writes = found.pending_writes or []
        paths = self._task_paths((thread_id, namespace, checkpoint_id), writes) if writes else {}
        parent_id = (
            found.parent_config["configurable"]["checkpoint_id"] if found.parent_config else ""
        )
        return Saved(
            found.checkpoint, found.metadata, parent_id, [(paths[w[:2]], *w) for w in writes]
        )

    def _task_paths(self, at: tuple[str, str, str], writes: list[Any]) -> dict[Any, str]:
        """Map each task and channel to a path. These are made up, and keep the order."""
        ranks = {task_id: n for n, task_id in enumerate(dict.fromkeys(w[0] for w in writes))}
        return {write[:2]: f"{ranks[write[0]]:08}" for write in writes}


class _PostgresSource(_AnySource):
    """The Postgres saver, whose tables also give ids and task paths."""

    def thread_ids(self) -> list[str]:
        query = "SELECT DISTINCT thread_id FROM checkpoints ORDER BY 1"
        return [row[0] for row in self._rows(query)]

    def checkpoint_ids(self, thread_id: str) -> list[NamespacedId]:
        query = "SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = %s"
        return self._rows(query, thread_id)

    def _task_paths(self, at: tuple[str, str, str], writes: list[Any]) -> dict[Any, str]:
        query = (
            "SELECT task_id, channel, task_path FROM checkpoint_writes "
            "WHERE thread_id = %s AND checkpoint_ns = %s AND checkpoint_id = %s"
        )
        return {(str(task), channel): path for task, channel, path in self._rows(query, *at)}

    def _rows(self, query: str, *parameters: str) -> list[Any]:
        with compat.postgres_cursor(self._saver) as cursor:
            cursor.execute(query, parameters)
            return [tuple(row.values()) for row in cursor.fetchall()]
