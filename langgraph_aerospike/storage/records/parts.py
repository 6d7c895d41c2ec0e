"""Parts: the immutable records of one incarnation of a map.

A chunk or a page is named by its SHA-256, compressed, and sealed by the map's cipher. It is
checked against its name when read. The name also opens it, so no message may quote one.
A *marker* has no content: it lets an index find the map by a name.
"""

import os
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any

import zstandard
from msgspec import Struct
from msgspec.structs import replace

from langgraph_aerospike.engines import FOREVER, KEEP, Bins, Engine, Guard
from langgraph_aerospike.runtime import telemetry
from langgraph_aerospike.storage.records.cache import Cache
from langgraph_aerospike.storage.records.encryption import Cipher, OlderCipher
from langgraph_aerospike.storage.records.format import (
    FORMAT,
    NEVER,
    PAGE,
    DamagedError,
    Header,
    Page,
    check_format,
    damaged,
    decode,
)
from langgraph_aerospike.storage.records.keys import Layout, part_key

Content = bytes | memoryview

BLANK = {"format": FORMAT} | dict.fromkeys(["data", "run", "thread", "life", "epoch"])
"""Overwrites a part of an older format, which may be plain. Removed, that could come back."""

_LARGEST_PART = 1024 * 1024
_BATCH_PARTS = 256
_LEVEL_THAT_COPIES = -100
# A Zstandard context is slow to set up and serves one caller at a time, so idle ones are kept.
_idle_compressors: list[zstandard.ZstdCompressor] = []
_idle_decompressors: list[zstandard.ZstdDecompressor] = []


class MissingPartError(DamagedError):
    """A part is not there. It may have been freed since the map record was read."""

    def __init__(self, key: bytes, epoch: int = 0) -> None:
        super().__init__(*damaged(f"its part {key.hex()} is missing").args)
        # A chunk can be freed, written again and freed again, but only once in an epoch.
        self._miss = key + epoch.to_bytes(8)

    def allow_once(self, missed: set[bytes]) -> None:
        """Raise if a fresh snapshot has missed the same part: it was then not freed, but lost."""
        if self._miss in missed:
            raise self
        missed.add(self._miss)


def new_salt() -> bytes:
    """Return what makes a part's name impossible to guess, even from all its other content."""
    return os.urandom(16)


def name_of(content: Content) -> bytes:
    return sha256(content).digest()


class Parts(Struct, frozen=True):
    """Names, writes, reads and caches the parts of one incarnation."""

    _engine: Engine
    _layout: Layout
    _cache: Cache
    _map_key: bytes
    _incarnation: int
    _epoch: int
    cipher: Cipher
    _staged: Mapping[bytes, Content] = {}
    _lender: "Parts | None" = None
    _borrowed: Collection[bytes] = ()

    def including(self, staged: Mapping[bytes, Content]) -> "Parts":
        """Return a view that also has chunks that are not uploaded yet."""
        return replace(self, _staged=staged)

    def borrowing(self, lender: "Parts", names: Collection[bytes]) -> "Parts":
        """Return a view that also has some of another map's chunks."""
        return replace(self, _lender=lender, _borrowed=names)

    def key(self, name: bytes) -> bytes:
        return part_key(self._map_key, self._incarnation, self.cipher.disguise(name))

    def chunks(self, names: Iterable[bytes], total_size: int = 0) -> dict[bytes, bytes]:
        """Return chunks. `total_size` is that of the values which they are read for."""
        found = self._at_hand(names)
        if missing := [name for name, chunk in found.items() if chunk is None]:
            fetched = self.fetch(missing)
            if self._cache.has_room_for(total_size):
                self.remember_chunks(fetched)
            found.update(fetched)
        telemetry.count_lookups(
            self._layout.parts, hits=len(found) - len(missing), misses=len(missing)
        )
        return found

    def cached_chunks(self, names: Iterable[bytes]) -> dict[bytes, bytes]:
        return {name: chunk for name, chunk in self._at_hand(names).items() if chunk}

    def has_cached(self, name: bytes) -> bool:
        return self._cache.get(name) is not None

    def page(self, name: bytes) -> Page:
        page: Page | None = self._cache.get(name)
        if page is None:
            return self.pages([name])[name]
        telemetry.count_lookups(self._layout.parts, hits=1, misses=0)
        return page

    def pages(self, names: Sequence[bytes]) -> dict[bytes, Page]:
        found = self._cache.get_many(names)
        if missing := [name for name, page in found.items() if page is None]:
            for name, content in self.fetch(missing).items():
                found[name] = decode(PAGE, content)
                self.remember_page(name, found[name], len(content))
        telemetry.count_lookups(
            self._layout.parts, hits=len(found) - len(missing), misses=len(missing)
        )
        return found

    def remember_chunks(self, chunks: Mapping[bytes, Content]) -> None:
        if self._cache.has_room_for(sum(map(len, chunks.values()))):
            for name, chunk in chunks.items():
                self._cache.put(name, bytes(chunk), len(chunk))

    def remember_page(self, name: bytes, page: Page, size: int) -> None:
        self._cache.put(name, page, size + 100 * len(page.keys) + 200 * len(page.children))

    def write(self, header: Header, contents: Mapping[bytes, Content | None]) -> None:
        """Store chunks and pages, and a marker for each name with no content."""
        owner = {"format": FORMAT, "thread": self._map_key, "life": self._incarnation}
        for names in batches(list(contents)):
            records: dict[bytes, Bins] = {}
            for name in names:
                key, content = self.key(name), contents[name]
                if content is None:
                    records[key] = {**owner, "run": self.cipher.master.disguise(name)}
                else:
                    sealed = self.cipher.seal_part(_compress(content), name, key)
                    records[key] = {**owner, "data": sealed}
            self._stamp(header, records, create=True)

    def of_map_record(self, bin_names: Sequence[str]) -> Bins:
        """Read some bins of the map's own record, as it is now."""
        record = self._engine.read(self._layout.maps, self._map_key, bin_names)
        return record.bins if record else {}

    def absent(self, names: Collection[bytes]) -> set[bytes]:
        stored = self._engine.exists_many(self._layout.parts, [self.key(name) for name in names])
        return {name for name, exists in zip(names, stored, strict=True) if not exists}

    def renew(self, header: Header, names: Collection[bytes]) -> None:
        self._stamp(header, {self.key(name): {} for name in names}, create=False)

    def remove(self, names: Collection[bytes], at_most: Guard | None = None) -> None:
        for name in names:
            self._cache.drop(name)
        if not (keys := [self.key(name) for name in names]):
            return
        if isinstance(self.cipher, OlderCipher):
            self._engine.write_many(
                self._layout.parts, dict.fromkeys(keys, BLANK), KEEP, create=False
            )
        else:
            self._engine.remove_many(self._layout.parts, keys, at_most)

    def _at_hand(self, names: Iterable[bytes]) -> dict[bytes, Any]:
        found = self._cache.get_many(names)
        found.update((name, bytes(self._staged[name])) for name in found.keys() & self._staged)
        return found

    def _stamp(self, header: Header, records: Mapping[bytes, Bins], *, create: bool) -> None:
        # The guard stops a writer that is behind from undoing a later epoch's stamp or expiry.
        self._engine.write_many(
            self._layout.parts,
            {key: {**bins, "epoch": header.epoch} for key, bins in records.items()},
            FOREVER if header.next_lease == NEVER else max(1, header.next_lease - int(time.time())),
            Guard("epoch", header.epoch),
            create=create,
        )

    def fetch(self, wanted: Sequence[bytes]) -> dict[bytes, bytes]:
        """Read the contents of parts from the server, whatever the cache holds."""
        found = {}
        if self._lender:
            found = self._lender.chunks([name for name in wanted if name in self._borrowed])
            wanted = [name for name in wanted if name not in found]
        for names in batches(wanted):
            keys = [self.key(name) for name in names]
            records = self._engine.read_many(self._layout.parts, keys)
            for name, key, record in zip(names, keys, records, strict=True):
                if record is None or (bins := record.bins) == {"format": FORMAT}:
                    raise MissingPartError(key, self._epoch)
                check_format(bins)
                data = bins.get("data")
                sealed = data if isinstance(data, bytes) else b""
                found[name] = unpack(name, self.cipher.open_part(sealed, name, key))
        return found


def batches(names: Sequence[bytes]) -> Iterable[Sequence[bytes]]:
    return (names[start : start + _BATCH_PARTS] for start in range(0, len(names), _BATCH_PARTS))


def unpack(name: bytes, data: bytes) -> bytes:
    try:
        # The frame states its own size, and the decompressor would allocate whatever it says.
        if 0 <= zstandard.frame_content_size(data) <= _LARGEST_PART:
            content = _decompress(data)
            if name_of(content) == name:
                return content
    except zstandard.ZstdError as error:
        raise damaged("one of its parts does not decompress") from error
    raise damaged("one of its parts does not match its hash")


def _compress(content: Content) -> bytes:
    try:
        context = _idle_compressors.pop()
    except IndexError:
        context = zstandard.ZstdCompressor(level=1)
    data = context.compress(content)
    _idle_compressors.append(context)
    if 0.9 * len(content) < len(data) < len(content):
        # Undoing so small a saving, as on vectors, takes longer than sending the bytes.
        return zstandard.compress(content, _LEVEL_THAT_COPIES)
    return data


def _decompress(data: bytes) -> bytes:
    try:
        context = _idle_decompressors.pop()
    except IndexError:
        context = zstandard.ZstdDecompressor()
    content = context.decompress(data)
    _idle_decompressors.append(context)
    return content
