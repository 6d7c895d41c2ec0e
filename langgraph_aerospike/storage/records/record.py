"""The bins of a map record that say what the map is: its header, its key and its index values."""

from typing import Any
from zlib import crc32

from langgraph_aerospike.engines import Bins
from langgraph_aerospike.storage.records.encryption import PLAIN, Cipher, Keyring
from langgraph_aerospike.storage.records.format import (
    HEADER,
    Header,
    check_format,
    damaged,
    decode,
    encode,
)

HEADER_BINS = ("format", "state", "key", "lock")
"""All that a listing needs."""
RECORD_BINS = (*HEADER_BINS, "tip", "commits", "root", "log", "tags", "hold", "deleted")
"""All that a snapshot needs, other than the shelf."""


def stored_header(header: Header, cipher: Cipher) -> bytes:
    body = encode(header)
    return cipher.seal(crc32(body).to_bytes(4) + body, b"header")


def read_header(
    key: bytes, bins: Bins, keyring: Keyring, *, must_exist: bool = False
) -> tuple[Header, Cipher]:
    """Return a map record's header, which is empty in a tombstone, and its cipher."""
    check_format(bins)
    stored: Any = bins.get("state")
    if stored is None and not must_exist and bins.keys().isdisjoint(("root", "log", "key")):
        return Header(), PLAIN
    if not isinstance(stored, bytes):
        raise damaged("its record has lost its header")
    cipher = keyring.cipher_of(key, bins)
    checked = cipher.open(stored, b"header")
    if crc32(checked[4:]).to_bytes(4) != checked[:4]:
        raise damaged("its record fails its checksum")
    return decode(HEADER, checked[4:]), cipher
