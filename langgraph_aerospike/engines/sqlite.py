"""The record protocol on SQLite, for machines with no server.

It keeps a default server's rules for record size, expiry and guards, so that what works
here works there. One file is safe across OS threads and processes.
"""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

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
from langgraph_aerospike.errors import (
    RefusedError,
    SaverError,
    UnavailableError,
    UnreadableError,
    UsageError,
)
from langgraph_aerospike.runtime import Backoff, Mutex, Outage, ProcessAware, telemetry

_RECORD_LIMIT = 1024 * 1024
_NO_EXPIRY = 2**62
_NO_LIMIT = -1
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS records (key BLOB PRIMARY KEY, set_name, expires, bins)",
    "CREATE INDEX IF NOT EXISTS records_by_expiry ON records (expires)",
    "CREATE TABLE IF NOT EXISTS indexes (name PRIMARY KEY, set_name, bin)",
    """CREATE TABLE IF NOT EXISTS entries (
        name, value, key BLOB REFERENCES records ON DELETE CASCADE, PRIMARY KEY (name, value, key)
    ) WITHOUT ROWID""",
    "CREATE INDEX IF NOT EXISTS entries_by_key ON entries (key)",
)
_SELECT = "SELECT key, bins, expires FROM records WHERE expires >= ? AND set_name = ? AND "


class EmbeddedEngine(ProcessAware):
    """An `Engine` whose records are rows of one SQLite database, in a file or in memory."""

    disruptions = 0
    most_nodes = 1

    def __init__(self, path: str | None, timeout: float) -> None:
        self.timeout = timeout
        self.location: Mapping[str, str | int] = {"db.system.name": "sqlite"}
        self._path = path
        self._lock = Mutex()
        self._db: sqlite3.Connection | None = None
        self._closed = False
        self._outage = Outage()
        with self._using(write=not _is_read_only(path)) as db:
            for statement in _SCHEMA:
                db.execute(statement)
        self.watch_os_forks()

    def now(self) -> float:
        return time.time()

    def is_settled(self) -> bool:
        return True

    def read(self, set_name: str, key: bytes, only: Sequence[str] = ()) -> Record | None:
        return self.read_many(set_name, [key], only)[0]

    def read_many(
        self, set_name: str, keys: Sequence[bytes], only: Sequence[str] = ()
    ) -> list[Record | None]:
        with self._using() as db:
            found = [_get(db, set_name, key, only or None) for key in keys]
        telemetry.count_bytes("receive", set_name, (record.bins for record in found if record))
        return found

    def exists_many(self, set_name: str, keys: Sequence[bytes]) -> list[bool]:
        with self._using() as db:
            return [_get(db, set_name, key) is not None for key in keys]

    def swap(
        self, set_name: str, key: bytes, equal: Guard | None, bins: Bins, append: Bins, ttl: int
    ) -> bool:
        telemetry.count_bytes("transmit", set_name, (bins, append))
        with self._using(write=True) as db:
            old = _get(db, set_name, key)
            if equal is None and old is not None:
                return False
            if equal is not None and (old is None or old.bins.get(equal.bin) != equal.value):
                return False
            held = old.bins if old else {}
            grown = {name: held.get(name, b"") + tail for name, tail in append.items()}
            _set(db, set_name, key, {**held, **bins, **grown}, ttl)
            return True

    def overwrite(self, set_name: str, key: bytes, bins: Bins) -> bool:
        with self._using(write=True) as db:
            if old := _get(db, set_name, key):
                _set(db, set_name, key, {**old.bins, **bins}, KEEP)
            return old is not None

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
        with self._using(write=True) as db:
            for key, bins in records.items():
                old = _get(db, set_name, key)
                if _passes(old, at_most) if old else create:
                    _set(db, set_name, key, {**(old.bins if old else {}), **bins}, ttl)

    def remove(self, set_name: str, key: bytes, equal: Guard) -> bool:
        with self._using(write=True) as db:
            old = _get(db, set_name, key)
            if old is None or old.bins.get(equal.bin) != equal.value:
                return False
            db.execute("DELETE FROM records WHERE key = ?", (key,))
            return True

    def remove_many(
        self, set_name: str, keys: Sequence[bytes], at_most: Guard | None = None
    ) -> int:
        with self._using(write=True) as db:
            doomed = [
                (k,) for k in keys if (old := _get(db, set_name, k)) and _passes(old, at_most)
            ]
            db.executemany("DELETE FROM records WHERE key = ?", doomed)
            return len(doomed)

    def find(
        self, index: SecondaryIndex, match: bytes | int | range, bins: Sequence[str]
    ) -> list[Record]:
        with self._using() as db:
            return _matching(db, index, match, bins, _NO_LIMIT)

    def sample(
        self, index: SecondaryIndex, match: range, bins: Sequence[str], most: int
    ) -> tuple[list[Record], bool]:
        with self._using() as db:
            records = _matching(db, index, match, bins, most + 1)
        return records[:most], len(records) <= most

    def scan(
        self, set_name: str, bins: Sequence[str], *, written_since: float = 0
    ) -> Iterator[Record]:
        # Rows have no time of writing, so none is left out.
        after = b""
        while True:
            with self._using() as db:
                page = _select(db, set_name, "key > ? ORDER BY key LIMIT 500", (after,), bins)
            if not page:
                return
            telemetry.count_bytes("receive", set_name, (record.bins for record in page))
            yield from (record for record in page if record.bins)
            after = page[-1].key

    def create_index(self, index: SecondaryIndex) -> None:
        if _is_read_only(self._path):
            # It is an earlier release's backup, whose records have no values for a later index.
            return
        with self._using(write=True) as db:
            db.execute("REPLACE INTO indexes VALUES (?, ?, ?)", (index.name, *index[:2]))
            for record in _select(db, index.set_name, "true", (), [index.bin]):
                _enter(db, index.name, record.key, record.bins.get(index.bin))

    def describe(self) -> Facts:
        with self._using() as db:
            indexes = {name: True for (name,) in db.execute("SELECT name FROM indexes")}
        return Facts(
            product="the embedded engine on SQLite",
            version=sqlite3.sqlite_version,
            nodes=1,
            expires_records=True,
            record_limit=_RECORD_LIMIT,
            persistent=self._path is not None,
            indexes=indexes,
        )

    def describe_nodes(self) -> dict[str, Facts]:
        return {"embedded": self.describe()}

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    def before_fork(self) -> None:
        # SQLite tracks file locks per process, so an open file must not cross a fork.
        self._lock.acquire()
        if self._path is not None:
            self._disconnect()

    def after_os_fork(self, *, in_child: bool) -> None:
        self._lock.release()

    def _disconnect(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None

    @contextmanager
    def _using(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        queued_at = time.monotonic()
        with self._lock:
            self._outage.check(queued_at)
            if self._closed:
                raise UsageError("The saver or store is closed. Use it inside its `with` block.")
            try:
                db = self._db = self._db or self._connect()
                with db:
                    if write:
                        db.execute("BEGIN IMMEDIATE")
                    yield db
                    if write:
                        db.execute("DELETE FROM records WHERE expires < ?", (int(time.time()),))
            except sqlite3.Error as error:
                explained = self._explain(error)
                if isinstance(explained, UnavailableError):
                    self._outage.record(explained)
                raise explained from error

    def _connect(self) -> sqlite3.Connection:
        if self._path and _is_read_only(self._path):
            db, set_up = read_only(self._path), False
        else:
            set_up = True
            db = sqlite3.connect(
                self._path or ":memory:",
                timeout=self.timeout,
                isolation_level=None,
                check_same_thread=False,
            )
        try:
            self._refuse_foreign(db)
            if set_up:
                self._configure(db)
        except BaseException:
            db.close()
            raise
        return db

    def _refuse_foreign(self, db: sqlite3.Connection) -> None:
        """Look before anything is written, for even the switch to WAL lasts."""
        # One statement, because another process may be creating our tables just now.
        has_tables, is_marked, columns = db.execute(
            "SELECT (SELECT count(*) FROM sqlite_master), (SELECT * FROM pragma_application_id), "
            "(SELECT group_concat(name) FROM pragma_table_info('records'))"
        ).fetchone()
        if (has_tables or is_marked) and columns != "key,set_name,expires,bins":
            raise UsageError(
                f"{self._path} is another program's SQLite database, and was left unchanged. "
                "Name another file. If this one is from LangGraph's SQLite saver or store, "
                "bring it in with `langgraph-aerospike import sqlite:///FILE`."
            )

    def _configure(self, db: sqlite3.Connection) -> None:
        backoff = Backoff(time.monotonic() + self.timeout, first=0.002, longest=0.05)
        while True:
            try:
                db.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                    "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON"
                )
            except sqlite3.Error as error:
                # Switching a new file to WAL ignores the busy timeout.
                if not (_is_busy(error) and backoff.pause()):
                    raise
            else:
                return

    def _explain(self, error: sqlite3.Error) -> SaverError:
        problem = f"The embedded database {self._path or 'in memory'}: {error}."
        if _is_busy(error):
            return UnavailableError(f"{problem} End what holds its lock, or raise `timeout`.")
        if getattr(error, "sqlite_errorname", "") == "SQLITE_FULL":
            return FullError(f"{problem} Make room on its disk, or delete threads or memories.")
        if isinstance(error, sqlite3.OperationalError):
            return RefusedError(
                f"{problem} Its folder must exist and have room. Both must be writable."
            )
        return UnreadableError(f"{problem} Name another file, or restore this one.")


def _is_read_only(path: str | None) -> bool:
    """Backups are often kept so. They can still be read and restored."""
    if not (path and os.path.exists(path)):
        return False
    return not (os.access(path, os.W_OK) and os.access(Path(path).resolve().parent, os.W_OK))


def read_only(path: str) -> sqlite3.Connection:
    """Open any SQLite file so that nothing in it can change."""
    file = Path(path).resolve()
    # In WAL mode even a reader makes files beside the database, unless told that nothing changes.
    is_frozen = not os.access(file.parent, os.W_OK) and not os.path.exists(f"{file}-wal")
    uri = f"{file.as_uri()}?mode=ro&immutable={is_frozen:d}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def _is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def _passes(record: Record, at_most: Guard | None) -> bool:
    if at_most is None:
        return True
    value = record.bins.get(at_most.bin)
    return isinstance(value, int) and value <= at_most.value


def _get(
    db: sqlite3.Connection, set_name: str, key: bytes, only: Sequence[str] | None = None
) -> Record | None:
    return next(iter(_select(db, set_name, "key = ?", (key,), only)), None)


def _matching(
    db: sqlite3.Connection,
    index: SecondaryIndex,
    match: bytes | int | range,
    bins: Sequence[str],
    limit: int,
) -> list[Record]:
    if match == range(0):
        return []
    bounds = (match.start, match.stop - 1) if isinstance(match, range) else (match, match)
    where = "key IN (SELECT key FROM entries WHERE name = ? AND value BETWEEN ? AND ?) LIMIT ?"
    records = _select(db, index.set_name, where, (index.name, *bounds, limit), bins)
    telemetry.count_bytes("receive", index.set_name, (record.bins for record in records))
    return records


def _select(
    db: sqlite3.Connection,
    set_name: str,
    where: str,
    parameters: tuple[object, ...],
    wanted: Sequence[str] | None,
) -> list[Record]:
    now = int(time.time())
    records = []
    for key, packed, expires in db.execute(_SELECT + where, (now, set_name, *parameters)):
        bins = msgspec.msgpack.decode(packed)
        if wanted is not None:
            bins = {name: bins[name] for name in wanted if name in bins}
        records.append(Record(key, bins, FOREVER if expires == _NO_EXPIRY else expires - now))
    return records


def _set(db: sqlite3.Connection, set_name: str, key: bytes, bins: Bins, ttl: int) -> None:
    packed = msgspec.msgpack.encode({name: v for name, v in bins.items() if v is not None})
    if len(packed) > _RECORD_LIMIT:
        raise RefusedError(f"A record of {len(packed)} bytes is over the max-record-size of 1M.")
    expires = _NO_EXPIRY if ttl in (FOREVER, KEEP) else int(time.time()) + ttl
    db.execute(
        "INSERT INTO records VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
        "SET bins = excluded.bins, expires = iif(?, expires, excluded.expires)",
        (key, set_name, expires, packed, ttl == KEEP),
    )
    db.execute("DELETE FROM entries WHERE key = ?", (key,))
    for name, bin_name in db.execute(
        "SELECT name, bin FROM indexes WHERE set_name = ?", (set_name,)
    ):
        _enter(db, name, key, bins.get(bin_name))


def _enter(db: sqlite3.Connection, index_name: str, key: bytes, value: Any) -> None:
    values = value if isinstance(value, list) else [] if value is None else [value]
    db.executemany("REPLACE INTO entries VALUES (?, ?, ?)", [(index_name, v, key) for v in values])
