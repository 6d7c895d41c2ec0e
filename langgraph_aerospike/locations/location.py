"""A prefix in one of our own databases, and the saver and the store that lie there."""

import os
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Self

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.store.base import IndexConfig

from langgraph_aerospike.arguments import TtlOption
from langgraph_aerospike.engines import EmbeddedAddress, open_url, parse_url
from langgraph_aerospike.errors import NotFoundError, UnreadableError
from langgraph_aerospike.memory import PREFIX_SUFFIX
from langgraph_aerospike.options import EncryptionKeys
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.storage import Layout
from langgraph_aerospike.store import AerospikeStore, memories_of


@dataclass(frozen=True)
class Location:
    """A URL and a prefix. Opening creates a file and indexes, so a tool first asks what is here."""

    url: str = field(repr=False)
    prefix: str
    keys: EncryptionKeys = field(default=None, repr=False)

    def saver(self, serde: SerializerProtocol, ttl: TtlOption = None) -> AerospikeSaver:
        return AerospikeSaver.from_conn_string(
            self.url, prefix=self.prefix, serde=serde, ttl=ttl, encryption_keys=self.keys
        )

    def store(self, index: IndexConfig | None = None) -> AerospikeStore:
        return AerospikeStore.from_conn_string(
            self.url, prefix=self.prefix, index=index, encryption_keys=self.keys
        )

    def prefixes(self, *, of_stores: bool = False) -> list[str]:
        """Return the savers' or the stores' prefixes that have indexes at this URL."""
        if self._missing_file() is not None:
            return []
        suffix = (PREFIX_SUFFIX if of_stores else "") + Layout("_").maps_by_tag.name[1:]
        with closing(open_url(self.url)) as engine:
            indexes = engine.describe().indexes
        found = (name.removesuffix(suffix) for name in indexes if name.endswith(suffix))
        return sorted(prefix for prefix in found if not prefix.endswith(PREFIX_SUFFIX))

    def has_saver(self) -> bool:
        return self.prefix in self.prefixes()

    def has_store(self) -> bool:
        return self.prefix in self.prefixes(of_stores=True)

    def has_any_memory(self) -> bool:
        if not self.has_store():
            return False
        with self.store() as store:
            try:
                return next(memories_of(store).batches(), None) is not None
            except UnreadableError:
                # They are damaged or under other keys, and are there all the same.
                return True

    def existing(self) -> Self:
        """Raise if the URL names a file that is not there."""
        if (path := self._missing_file()) is not None:
            raise NotFoundError(f"There is no database file {path!r}. Check the URL.")
        return self

    def with_saver(self) -> Self:
        """Raise unless a saver has been opened here."""
        return self._among(self.existing().prefixes(), "Nothing is")

    def with_store(self) -> Self:
        """Raise unless a store has been opened here."""
        return self._among(self.existing().prefixes(of_stores=True), "No memories are")

    def is_same(self, other: "Location") -> bool:
        return (_identity(self.url), self.prefix) == (_identity(other.url), other.prefix)

    def stand_in(self) -> Self:
        """Return an empty location in memory, for a dry run that must not create this one."""
        return replace(self, url="embedded://")

    def _missing_file(self) -> str | None:
        address = parse_url(self.url)
        if isinstance(address, EmbeddedAddress) and not os.path.exists(address.path or ""):
            return address.path or ""
        return None

    def _among(self, known: list[str], nothing: str) -> Self:
        if self.prefix not in known:
            hint = f"Pass --prefix with one of: {', '.join(known)}." if known else "Check the URL."
            raise NotFoundError(f"{nothing} stored under the prefix {self.prefix!r}. {hint}")
        return self


def _identity(url: str) -> object:
    if isinstance(address := parse_url(url), EmbeddedAddress):
        return os.path.realpath(address.path or "")
    return address.namespace, {host[:2] for host in address.client_config["hosts"]}
