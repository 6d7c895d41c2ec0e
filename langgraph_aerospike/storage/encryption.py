"""Encrypting a thread's records, after chunking and compression.

Each thread has a random *data key* of its own. It seals the header, the root, the log and the
parts with AES-GCM, and each sealed piece names its place, so it opens nowhere else. The thread
record holds the data key, sealed with one of the application's keys. Changing that key therefore
rewrites no part.

A hash of plain data would let a reader confirm a guess. So the keys of parts are derived with the
data key, and what the indexes hold is derived with the application's key.
"""

import hmac
import os
from collections.abc import Sequence
from typing import Any

from langgraph_aerospike.engines.protocol import Bins
from langgraph_aerospike.errors import UnreadableError, UsageError
from langgraph_aerospike.storage.format import damaged

KEY_SIZE = 32
KEY_IDS = 2**20
"""A key's id is below this. Zero stands for no encryption."""

_ID_SIZE = 8
_NONCE_SIZE = 12


class WrongKeyError(UnreadableError):
    """A record is sound, and none of this process's keys is for it."""


class _Box:
    """AES-256-GCM under one key, with a random nonce before each ciphertext."""

    def __init__(self, key: bytes) -> None:
        try:
            from cryptography.exceptions import InvalidTag
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        except ImportError as error:
            raise UsageError(
                "encryption_keys needs the cryptography package. "
                "Install this package with its [encryption] extra."
            ) from error
        self._aes, self._refusal = AESGCM(key), InvalidTag

    def seal(self, data: bytes, place: bytes) -> bytes:
        nonce = os.urandom(_NONCE_SIZE)
        return nonce + self._aes.encrypt(nonce, data, place)

    def open(self, sealed: bytes, place: bytes) -> bytes:
        try:
            return self._aes.decrypt(sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:], place)
        except (self._refusal, ValueError):
            raise damaged("a record was altered, or moved here from another place") from None


class MasterKey:
    """One of the application's keys or, with `None`, the choice not to encrypt."""

    def __init__(self, secret: bytes | None) -> None:
        self.box = None if secret is None else _Box(_derive(secret, b"seals data keys"))
        self.fingerprint = b"" if secret is None else _derive(secret, b"is named")[:_ID_SIZE]
        self.id = 0 if secret is None else 1 + int.from_bytes(self.fingerprint) % (KEY_IDS - 1)
        self._index_key = secret and _derive(secret, b"hides index values")

    def disguise(self, hashed: bytes) -> bytes:
        """Return what an index holds in place of a hash."""
        return _derive(self._index_key, hashed)[: len(hashed)] if self._index_key else hashed


class Cipher:
    """How one thread's bytes are stored. Without a data key, they are left as they are."""

    def __init__(self, master: MasterKey, data_key: bytes = b"", sealed_key: bytes = b"") -> None:
        self.master = master
        self.data_key = data_key
        self.sealed_key = sealed_key
        """What the thread record holds."""
        self._box = _Box(data_key[:KEY_SIZE]) if data_key else None

    def seal(self, data: bytes, place: bytes) -> bytes:
        return self._box.seal(data, place) if self._box else data

    def open(self, sealed: bytes, place: bytes) -> bytes:
        return self._box.open(sealed, place) if self._box else sealed

    def disguise(self, name: bytes) -> bytes:
        """Return what a part's key is made of, in place of the hash of its content."""
        return _derive(self.data_key[KEY_SIZE:], name) if self.data_key else name


PLAIN = Cipher(MasterKey(None))


class Keyring:
    """The application's keys. The first writes, and any reads. `None` stands for plain records."""

    def __init__(self, secrets: Sequence[bytes | None]) -> None:
        self.keys = [MasterKey(secret) if secret else PLAIN.master for secret in secrets]
        self.reads_plain = None in secrets
        self._by_fingerprint = {key.fingerprint: key for key in self.keys}

    def cipher_of(self, thread_key: bytes, bins: Bins) -> Cipher:
        """Return the cipher of a thread record that is not a tombstone."""
        sealed: Any = bins.get("key")
        if sealed is None:
            if self.reads_plain:
                return PLAIN
            raise WrongKeyError(
                "it is not encrypted. If it dates from before encryption was turned on, add None "
                "to encryption_keys, and run rekey. Otherwise someone else has written it."
            )
        if not isinstance(sealed, bytes) or len(sealed) <= _ID_SIZE:
            raise damaged("its data key is cut short")
        master = self._by_fingerprint.get(sealed[:_ID_SIZE])
        if master is None or master.box is None:
            given = "none of the given keys is" if any(k.box for k in self.keys) else "no key is"
            raise WrongKeyError(
                f"it is encrypted with the key whose fingerprint is {sealed[:_ID_SIZE].hex()}, and "
                f"{given} that one. Add it to encryption_keys or, for the command, to "
                "AEROSPIKE_ENCRYPTION_KEYS."
            )
        return Cipher(master, master.box.open(sealed[_ID_SIZE:], thread_key), sealed)

    def for_writing(self, thread_key: bytes, present: Cipher) -> Cipher:
        """Return the cipher under the first key. An encrypted thread never becomes plain."""
        first = self.keys[0]
        if first.box is None or present.master is first:
            return present
        data_key = present.data_key or os.urandom(2 * KEY_SIZE)
        return Cipher(first, data_key, first.fingerprint + first.box.seal(data_key, thread_key))


def _derive(key: bytes, purpose: bytes) -> bytes:
    return hmac.digest(key, purpose, "sha256")
