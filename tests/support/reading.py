"""What raw records hold, and what a client of the server can get out of them."""

import zlib
from contextlib import suppress

import zstandard

from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.storage.records.encryption import Cipher, Keyring
from langgraph_aerospike.storage.records.keys import part_key

_NAME_SIZE = 32
_sealed = {}
"""By the key of its record, what opens each part that this process wrote with no encryption."""
seal_part = Cipher.seal_part
"""The original, for tests that measure memory."""


def _seal_and_remember(cipher, data, name, key):
    if not cipher.is_encrypted:
        _sealed[key] = (cipher, name)
    return seal_part(cipher, data, name, key)


Cipher.seal_part = _seal_and_remember


def _inflated_log(log, open_segment=lambda segment: segment):
    stream = b""
    while log:
        end = 2 + int.from_bytes(log[:2])
        stream, log = stream + open_segment(log[2:end]), log[end:]
    return zlib.decompressobj(-15).decompress(stream)


def plain_bins(key, bins):
    """Return what a record holds, also if nothing refers to it, unless it is encrypted."""
    plain = dict(bins)
    if "data" in bins and key in _sealed:
        cipher, name = _sealed[key]
        plain["data"] = cipher.open_part(bins["data"], name, key)
    with suppress(zstandard.ZstdError, zlib.error):
        if "data" in bins:
            plain["data"] = zstandard.decompress(plain["data"])
        if bins.get("format") != 1 and bins.get("log"):
            plain["log"] = _inflated_log(bins["log"])
    return plain


def readable_bytes(place, keys=()):
    """Return all that a client can read who has every record, and these of the application's keys.

    It follows no reference: every 32 bytes that it can read are tried as the name of a part.
    """
    threads, parts = place.records(place.layout.maps), place.parts()
    found = [value for bins in [*threads.values(), *parts.values()] for value in bins.values()]
    for bins in parts.values():
        with suppress(zstandard.ZstdError):
            found.append(zstandard.decompress(bins.get("data", b"")))
    for key, bins in threads.items():
        if "state" in bins:
            with suppress(UnreadableError):
                cipher = Keyring([None, *keys]).cipher_of(key, bins)
                found += _opened(key, bins, cipher, parts)
    return b"\n".join(value for value in found if isinstance(value, bytes))


def _opened(thread_key, bins, cipher, parts):
    log = bins.get("log", b"")
    found = [
        cipher.open(bins["state"], b"header"),
        cipher.open(bins["root"], b"root") if "root" in bins else b"",
        log if bins["format"] == 1 else _inflated_log(log, lambda s: cipher.open(s, b"log")),
    ]
    own = {key: part for key, part in parts.items() if part.get("thread") == thread_key}
    lives, tried = {part["life"] for part in own.values()}, set()
    for content in found:
        if not own:
            break
        names = {content[at : at + _NAME_SIZE] for at in range(len(content))} - tried
        tried |= names
        # A hash is not text, which spares most of the work.
        for name in (name for name in names if not name.isascii()):
            for key in (part_key(thread_key, life, cipher.disguise(name)) for life in lives):
                if data := own.pop(key, {}).get("data"):
                    found.append(zstandard.decompress(cipher.open_part(data, name, key)))
    return found
