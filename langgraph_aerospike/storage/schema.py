"""What storage has to know of one kind of map. Only the room above can decode its items."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from langgraph_aerospike.storage.records.format import Header, Value

References = Callable[[bytes], tuple[Iterable[Value], Iterable[bytes]]]
"""Takes an item, and returns the values and the markers that it refers to."""


class Order(NamedTuple):
    """How maps are sorted for listings that read only a page of them. See `orders`."""

    sort_key: Callable[[Header], bytes]
    """It has no zero byte, and never changes."""
    newest: Callable[[Header], float]
    """The time of a map's newest item. It never falls."""
    groups: Callable[[Header], Sequence[int]]
    """Those of its tags within which a map is also sorted by that time."""


class Schema(NamedTuple):
    """One kind of map, such as threads or namespaces of memories."""

    noun: str
    """What errors call one of the maps."""
    references: References
    least_log: int = 0
    """Bytes of items that the log takes however badly they compress. Below 64 KiB."""
    objections: tuple[type[Exception], ...] = ()
    """Errors, beside the package's own, with which a change refuses the map that it finds."""
    shelved: bytes = b""
    """If given, it starts the keys of bulky items that most reads do not need. See `shelf`."""
    order: Order | None = None
    upgrade: Callable[[Any], None] | None = None
    """Takes the `Transaction` that brings a map to the present format, and completes its header."""
    watches_keys: bool = False
    """Whether searches are so frequent that they share one check of the keys. See `key_watch`."""
