"""Reading the tables of LangGraph's SQLite saver.

Its own methods will not do. They first switch the file to WAL and add columns, which changes a
writable file and fails on a read-only one, and each release reads only its own columns.
"""

import json
import sqlite3
from contextlib import AbstractContextManager, closing, nullcontext
from functools import cached_property
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_aerospike.checkpoints import NamespacedId, Saved
from langgraph_aerospike.errors import NotFoundError, UsageError

_WHERE = "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"


class SqliteSource:
    """The threads in a file of any release of `langgraph-checkpoint-sqlite`."""

    def __init__(
        self,
        connection: sqlite3.Connection,
        serde: SerializerProtocol,
        lock: AbstractContextManager[Any] | None = None,
    ) -> None:
        self.serde = serde
        self._connection = connection
        self._lock = lock or nullcontext()
        if "thread_ts" in self._columns("checkpoints"):
            raise UsageError(
                "This SQLite file is from LangGraph 0.1 or earlier: its checkpoints have a "
                "thread_ts column, and no later LangGraph can run them. Nothing was moved. Read "
                "each thread's state with that release, and start it anew with update_state."
            )

    def thread_ids(self) -> list[str]:
        query = "SELECT DISTINCT thread_id FROM checkpoints ORDER BY 1"
        return [row[0] for row in self._rows(query)] if self._has_threads() else []

    def checkpoint_ids(self, thread_id: str) -> list[NamespacedId]:
        query = "SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ?"
        return self._rows(query, thread_id) if self._has_threads() else []

    def load(self, thread_id: str, namespace: str, checkpoint_id: str) -> Saved:
        address = thread_id, namespace, checkpoint_id
        columns = "type, checkpoint, metadata, parent_checkpoint_id"
        if not (found := self._rows(f"SELECT {columns} FROM checkpoints {_WHERE}", *address)):
            raise NotFoundError("it was deleted meanwhile")
        ((kind, checkpoint, metadata, parent_id),) = found
        columns = f"{self._task_path}, task_id, channel, type, value"
        writes = self._rows(f"SELECT {columns} FROM writes {_WHERE} ORDER BY 1, 2, idx", *address)
        return Saved(
            self.serde.loads_typed((kind, checkpoint)),
            json.loads(metadata or "{}"),
            parent_id or "",
            [(*write[:3], self.serde.loads_typed(write[3:])) for write in writes],
        )

    @cached_property
    def _task_path(self) -> str:
        return "task_path" if "task_path" in self._columns("writes") else "''"

    def _has_threads(self) -> bool:
        """A saver makes its tables at its first use, and an application may have a namesake."""
        return {"thread_id", "checkpoint_id"}.issubset(self._columns("checkpoints"))

    def _columns(self, table: str) -> list[str]:
        return [row[0] for row in self._rows("SELECT name FROM pragma_table_info(?)", table)]

    def _rows(self, query: str, *parameters: str) -> list[Any]:
        with self._lock, closing(self._connection.cursor()) as cursor:
            # Plain tuples, whatever the connection's owner has chosen.
            cursor.row_factory = None
            return cursor.execute(query, parameters).fetchall()
