"""The names of sets and indexes, and the keys of records."""

from hashlib import sha256

from langgraph_aerospike.engines import SecondaryIndex


class Layout:
    """The two sets and the indexes under one prefix. Their stored names date from format 1."""

    def __init__(self, prefix: str, *, is_ordered: bool = False) -> None:
        self.prefix = prefix
        self._salt = bytes([len(prefix)]) + prefix.encode()
        self.maps = f"{prefix}_threads"
        self.parts = f"{prefix}_parts"
        self.maps_by_tag = SecondaryIndex(self.maps, "tags", "ints")
        self.maps_by_origin = SecondaryIndex(self.maps, "minute", "int")
        self.maps_by_horizon = SecondaryIndex(self.maps, "horizon", "ints")
        self.parts_by_map = SecondaryIndex(self.parts, "thread", "bytes")
        self.parts_by_marker = SecondaryIndex(self.parts, "run", "bytes")
        self.indexes = (
            self.maps_by_tag,
            self.maps_by_origin,
            self.parts_by_map,
            self.parts_by_marker,
            *[self.maps_by_horizon] * is_ordered,
        )

    def map_key(self, name: str) -> bytes:
        return sha256(self._salt + to_bytes(name)).digest()[:20]


def part_key(map_key: bytes, incarnation: int, name: bytes) -> bytes:
    return sha256(b"\0" + map_key + incarnation.to_bytes(8) + name).digest()[:20]


def to_bytes(text: str) -> bytes:
    """Encode any text, lone surrogates too, so that the bytes sort as the text does."""
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
