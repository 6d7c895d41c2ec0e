"""The map record's log: its newest items, compressed so that the server can still append.

Each commit adds one *segment*: its items, deflated with the items before them as the dictionary.
Consecutive checkpoints repeat most of their bytes, so a segment holds little more than what is
new. Once opened and joined, the segments are one deflate stream.
"""

import zlib
from hashlib import sha256

from msgspec import Struct

from langgraph_aerospike.storage.records.encryption import Cipher
from langgraph_aerospike.storage.records.format import LOG, damaged, decode, encode

# The server rewrites the whole map record at each commit, and a full log costs a request.
LOG_SIZE = 12 * 1024
# A process that is new to the map decodes all of this.
LARGEST_CONTENT = 96 * 1024

# Stops a damaged log from filling memory. Readers allow more than this release writes.
_LARGEST_READABLE = 1024 * 1024
_RAW_DEFLATE = -15
# The default's tables take longer to clear than a segment does to compress.
_MEMORY_LEVEL = 5
_WINDOW = 32 * 1024
_LENGTH_SIZE = 2


class LogEnd(Struct, frozen=True):
    """What is needed to append to a log."""

    stored_size: int = 0
    content_size: int = 0
    checksum: int = 0
    """A hash of the root and then of each segment in turn. The header holds it."""
    window: bytes = b""
    """The end of the content, which the next segment can refer to."""

    @classmethod
    def after_root(cls, stored_root: bytes) -> "LogEnd":
        return cls(checksum=_chained(0, stored_root) if stored_root else 0)

    def append(
        self, items: dict[bytes, bytes], cipher: Cipher, least_log: int
    ) -> tuple[bytes, "LogEnd"] | None:
        """Return the bytes to append and the log's new end, or `None` if the items do not fit."""
        if not items:
            return b"", self
        # A map without its leading count, so that the contents of segments can be joined.
        content = encode(items)[1 if len(items) < 2**4 else 3 if len(items) < 2**16 else 5 :]
        if (content_size := self.content_size + len(content)) > LARGEST_CONTENT:
            return None
        # Indexing a dictionary takes time, and what repeats is mostly one commit back.
        dictionary = self.window[-(2 * len(content) + 2048) :]
        deflate = zlib.compressobj(3, zlib.DEFLATED, _RAW_DEFLATE, _MEMORY_LEVEL, zdict=dictionary)
        sealed = cipher.seal(deflate.compress(content) + deflate.flush(zlib.Z_SYNC_FLUSH), b"log")
        stored_size = self.stored_size + _LENGTH_SIZE + len(sealed)
        if stored_size > LOG_SIZE and content_size > least_log:
            return None
        return len(sealed).to_bytes(_LENGTH_SIZE) + sealed, LogEnd(
            stored_size,
            content_size,
            _chained(self.checksum, sealed),
            (self.window + content)[-_WINDOW:],
        )


def read_log(
    stored_root: bytes, stored: bytes, cipher: Cipher, checksum: int
) -> tuple[bytes, LogEnd]:
    """Return a log's content, and its end."""
    chain, segments, start = LogEnd.after_root(stored_root).checksum, [], 0
    while start < len(stored):
        body = start + _LENGTH_SIZE
        start = body + int.from_bytes(stored[start:body])
        segments.append(stored[body:start])
        chain = _chained(chain, segments[-1])
    if chain != checksum or start != len(stored):
        raise damaged("its record fails its checksum")
    stream = b"".join([cipher.open(segment, b"log") for segment in segments])
    try:
        content = zlib.decompressobj(_RAW_DEFLATE).decompress(stream, _LARGEST_READABLE)
    except zlib.error as error:
        raise damaged("its log does not decompress") from error
    return content, LogEnd(len(stored), len(content), checksum, content[-_WINDOW:])


def items_in(content: bytes, count: int) -> dict[bytes, bytes]:
    return decode(LOG, b"\xdf" + count.to_bytes(4) + content)


def _chained(checksum: int, stored: bytes) -> int:
    return int.from_bytes(sha256(checksum.to_bytes(8) + stored).digest()[:8])
