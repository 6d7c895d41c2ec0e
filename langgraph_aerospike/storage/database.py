"""Everything under one prefix: its maps, and its index, its garbage and its keys."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Self

from langgraph_aerospike.engines import require_fit
from langgraph_aerospike.errors import UnreadableError, UsageError
from langgraph_aerospike.reports import Progress
from langgraph_aerospike.runtime import telemetry
from langgraph_aerospike.storage.garbage import Collector
from langgraph_aerospike.storage.index import Index, Listed, Problems, everything
from langgraph_aerospike.storage.maps import Maps
from langgraph_aerospike.storage.orders import OrderedIndex
from langgraph_aerospike.storage.records.encryption import NO_KEY, Cipher
from langgraph_aerospike.storage.records.format import FORMAT, DamagedError
from langgraph_aerospike.storage.transaction import Transaction, changes_of


class Database(Maps):
    """The way into storage. It owns its engine. `Maps` has `read` and `update`."""

    expires_records = False
    """Whether the server takes a TTL. `open` finds out."""

    def open(self, *, needs_expiry: bool) -> Self:
        """Check the server, and create the missing indexes. No read or commit waits for them."""
        try:
            self._prepare(needs_expiry=needs_expiry)
        except BaseException:
            self.engine.close()
            raise
        return self

    def build_indexes(self) -> None:
        self._prepare(needs_expiry=False)
        for index in self.layout.indexes:
            self.engine.find(index, b"-" if index.kind == "bytes" else 0, ["format"])

    def ping(self) -> float:
        """Return the seconds that one small read takes. No cache answers it."""
        started = time.perf_counter()
        self.engine.read(self.layout.maps, self.key_of(""), ("tip",))
        return time.perf_counter() - started

    def close(self) -> None:
        self.owed_writes.close()
        self.engine.close()

    @cached_property
    def garbage(self) -> Collector:
        return Collector(self)

    def problems(self, kind: type[UnreadableError] = DamagedError) -> Problems:
        return Problems(self.schema.noun, kind)

    def index(self, problems: Problems, wanted: int | None = None) -> Index:
        """Begin the searches of one call, which will take about `wanted` maps."""
        return Index(self, problems, wanted)

    def ordered_index(
        self, problems: Problems, wanted: int | None, *, checks_keys: bool
    ) -> OrderedIndex:
        """The same for a schema with an order. `snapshots` can check the keys in its place."""
        return OrderedIndex(self, problems, wanted, checks_keys=checks_keys)

    def require_all_keys(self) -> None:
        """Raise if any map is under a key that is not given."""
        self.index(self.problems())

    def everything(self, problems: Problems) -> Iterator[Listed]:
        """Stream all map records in no order, tombstones too, without using an index."""
        return everything(self, problems)

    def have_records(self, names: Sequence[str]) -> list[bool]:
        return self.engine.exists_many(self.layout.maps, list(map(self.key_of, names)))

    def lost_at(self, key: bytes) -> float:
        """Return when this process last found that the server had lost writes to a map, or zero."""
        return self.watermarks.lost_at(key)

    def telemetry_target(self) -> telemetry.Attributes:
        return telemetry.target(self.engine.location, self.layout.maps)

    @property
    def encrypts(self) -> bool:
        return self.keyring.keys[0].box is not None

    def rekey(
        self, progress: Progress | None, also_upgrade: Callable[[Listed], bool] = lambda _: False
    ) -> int:
        """Bring every map to the first key and the present format. Return how many changed.

        Args:
            also_upgrade: Does the room above's part for a map, and says if it changed anything.
        """
        first = self.keyring.keys[0]

        def is_behind(cipher: Cipher, version: int) -> bool:
            return version < FORMAT or (first.box is not None and cipher.master is not first)

        def move(txn: Transaction) -> bool:
            """The commit does the work."""
            if txn.base.alive and is_behind(txn.base.tree.parts.cipher, txn.base.format):
                changes_of(txn).master = first
            return txn.changes_anything

        noun = self.schema.noun
        total = sum(1 for _ in self.everything(self.problems(UnreadableError)))
        changed, problems = 0, self.problems(UnreadableError)
        for done, found in enumerate(self.everything(problems), 1):
            if found.header.incarnation:
                with problems.noted():
                    is_moved = is_behind(found.cipher, found.format) and self.update(
                        found.key, move
                    )
                    changed += also_upgrade(found) or is_moved
            if progress:
                progress(done, max(done, total))
        problems.raise_any(f"The call changed {changed} {noun}(s)")
        if NO_KEY in self.keyring.keys:
            # Older formats' unused parts are plain, and a crash can have left some that were used.
            self.garbage.sweep(None, dry_run=False)
        return changed

    def receivers(self, source: "Database") -> tuple["Database", "Database"]:
        """Return where the source's plain maps go, and where its encrypted ones go and stay so.

        A database that has no key takes the source's. The results share this one's engine.
        """
        own = self.keyring.secrets
        keys = own if any(own) else source.keyring.secrets
        if own[0] or not any(keys):
            return self, self
        plain, encrypted = (
            Database(self.engine, self.layout.prefix, self.cache.size, self.schema, ordered)
            for ordered in (keys, sorted(keys, key=lambda key: key is None))
        )
        try:
            plain.require_all_keys()
        except UnreadableError as error:
            # No search could list them together.
            noun = self.schema.noun
            raise UsageError(
                f"The source has encrypted {noun}s, and the target has {noun}s without its keys. "
                "Nothing was moved. Give the target encryption_keys, or choose an empty one."
            ) from error
        return plain, encrypted

    def rekey_as_receiver(self, source: "Database") -> list[str]:
        """Come to the first key or, with none, the source's, also for what was not copied.

        Otherwise a restore would still need the old key. Return any problem.
        """
        keyed, _ = self.receivers(source)
        try:
            if keyed.encrypts and len(keyed.keyring.keys) > 1:
                keyed.rekey(None)
        except UnreadableError as error:
            return [f"Not all of the target is under the first key. {error}"]
        return []

    def _prepare(self, *, needs_expiry: bool) -> None:
        facts = self.engine.describe()
        require_fit(facts, needs_expiry=needs_expiry)
        self.expires_records = facts.expires_records
        for index in self.layout.indexes:
            if index.name not in facts.indexes:
                self.engine.create_index(index)
