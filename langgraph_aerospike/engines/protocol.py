"""Aerospike's data model, cut down to what storage uses.

A record lives in a set under a 20-byte key that is unique across sets, and holds named
bins of bytes, integers or lists of integers. A change to one record is atomic; nothing
spans records. A time to live is in whole seconds, and a record outlives it by less than
one second.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct

from langgraph_aerospike.errors import RefusedError

Bins = Mapping[str, Any]

FOREVER = -1
"""As a time to live: never expire."""

KEEP = -2
"""As a time to live: leave the record's expiry as it is."""


class Record(Struct):
    """A record as it was read: the bins that were asked for, and the seconds it has left."""

    key: bytes
    bins: Bins
    ttl: int


class SecondaryIndex(NamedTuple):
    """A secondary index on one bin of a set. With "ints", each item of a list is a value."""

    set_name: str
    bin: str
    kind: Literal["bytes", "int", "ints"]

    @property
    def name(self) -> str:
        return f"{self.set_name}_{self.bin}"


class Guard(Struct):
    """A condition on an integer bin of a record that exists."""

    bin: str
    value: int


class Facts(NamedTuple):
    """How the server is set up. Fields that do not apply to an engine are `None`."""

    product: str
    version: str
    nodes: int
    expires_records: bool
    record_limit: int
    persistent: bool
    indexes: Mapping[str, bool]
    """Whether each index, by name, is ready."""
    copies: int | None = None
    newest_write_wins: bool | None = None
    evicts: bool | None = None
    accepts_writes: bool = True
    shortens_ttls: bool = True
    least_nodes: int | None = None
    """The smallest group of nodes that will serve, where a smaller one could miss records."""
    shortcuts: Sequence[str] = ()
    """Settings that skip a copy which a request asked to have read or written."""
    cached_share: float = 0
    """The share of a data file that the server may cache, and not reuse until it is evicted."""
    racks: Sequence[int] = ()
    """How many nodes each rack has. A record's copies are spread over the racks."""
    full_sets: Sequence[str] = ()
    """The sets that have reached a stop-writes limit. Only `describe_nodes` looks for them."""

    @property
    def is_community_edition(self) -> bool:
        return "Community" in self.product

    @property
    def is_server(self) -> bool:
        return self.copies is not None


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


class FullError(RefusedError):
    """A write was refused for lack of room. Removals still work then."""


class Engine(Protocol):
    """Holds records. OS threads and forked processes may share one."""

    timeout: float
    """Seconds after which a call that gets no answer raises `UnavailableError`."""

    location: Mapping[str, str | int]
    """Which database this is, in OpenTelemetry's attributes."""

    @property
    def disruptions(self) -> int:
        """Rises when a connection fails. The server may then have lost its last writes."""

    @property
    def most_nodes(self) -> int:
        """The most nodes that this engine has seen at once. Reading it costs no request."""

    def now(self) -> float:
        """Return the server's clock in Unix seconds, to within a second.

        It costs a request at most once a minute.
        """

    def is_settled(self) -> bool:
        """Return whether `most_nodes` nodes answer at once, as one cluster with no data moving."""

    def read(self, set_name: str, key: bytes, only: Sequence[str] = ()) -> Record | None:
        """Return a record with all its bins, or with `only` those."""

    def read_many(
        self, set_name: str, keys: Sequence[bytes], only: Sequence[str] = ()
    ) -> list[Record | None]: ...

    def exists_many(self, set_name: str, keys: Sequence[bytes]) -> list[bool]: ...

    def swap(
        self, set_name: str, key: bytes, equal: Guard | None, bins: Bins, append: Bins, ttl: int
    ) -> bool:
        """Update a record whose bin equals the guard or, with no guard, create it.

        A bin set to `None` is dropped, and `append` extends bins of bytes. False means
        that the guard failed or, if `disruptions` rose, that the outcome is unknown.
        """

    def overwrite(self, set_name: str, key: bytes, bins: Bins) -> bool:
        """Set bins on a record that exists, keeping its expiry. Like `swap`, it is sent once."""

    def write_many(
        self,
        set_name: str,
        records: Mapping[bytes, Bins],
        ttl: int,
        at_most: Guard | None = None,
        *,
        create: bool = True,
    ) -> None:
        """Set bins on each record, skipping those whose bin is above the guard."""

    def remove(self, set_name: str, key: bytes, equal: Guard) -> bool:
        """Remove a record whose bin equals the guard, also from a full server.

        False means that there is no such record. If `disruptions` rose, an attempt whose
        answer was lost may have removed it.
        """

    def remove_many(
        self, set_name: str, keys: Sequence[bytes], at_most: Guard | None = None
    ) -> int:
        """Remove records, except those whose bin is above the guard. Return how many.

        A restart can bring removed records back.
        """

    def find(
        self, index: SecondaryIndex, match: bytes | int | range, bins: Sequence[str]
    ) -> list[Record]:
        """Return the records with a value in the index, each once, in no order."""

    def sample(
        self, index: SecondaryIndex, match: range, bins: Sequence[str], most: int
    ) -> tuple[list[Record], bool]:
        """Return what `find` would and true or, if that is over `most`, any `most` and false."""

    def scan(
        self, set_name: str, bins: Sequence[str], *, written_since: float = 0
    ) -> Iterator[Record]:
        """Stream the records of a set that have any of the bins, in no order.

        Those last written before `written_since`, in Unix seconds, may be left out. The clock is
        that of the node which took the write, so allow for the error of `now` and between nodes.
        """

    def create_index(self, index: SecondaryIndex) -> None:
        """Start to build an index. Queries wait for it."""

    def describe(self) -> Facts:
        """Ask any one node."""

    def describe_nodes(self) -> dict[str, Facts]:
        """Ask every node that can be reached, since each has its own settings and its own room."""

    def close(self) -> None: ...
