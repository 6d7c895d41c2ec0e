"""Sealing a map's records, so that what was removed cannot be read, and encrypting them.

A restart brings removed records back, but never undoes an overwrite. So whatever opens a part is
kept in the map record, which is only ever overwritten:

- Each map has a random *data key*, also with no `encryption_keys`. It goes with the tombstone.
- A part is sealed with a key that is made of the data key and the part's name. Names are stored
  only in the map record and in other parts. So once nothing refers to a part, nobody can open
  it, although its map lives on.

With one of the application's keys, the data key is stored sealed, and the header, the root and the
log are sealed too. Changing that key rewrites no part. A hash of plain data would let a reader
confirm a guess, so what the indexes hold is then derived with the application's key.
"""

import hmac
import os
from collections.abc import Sequence
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from langgraph_aerospike.engines import Bins
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.storage.records.format import FORMAT, damaged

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
        self._aes = AESGCM(key)

    def seal(self, data: bytes, purpose: bytes) -> bytes:
        nonce = os.urandom(_NONCE_SIZE)
        return nonce + self._aes.encrypt(nonce, data, purpose)

    def open(self, sealed: bytes, purpose: bytes) -> bytes:
        try:
            return self._aes.decrypt(sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:], purpose)
        except (InvalidTag, ValueError):
            raise damaged("a record was altered, or moved here from another place") from None


class MasterKey:
    """One of the application's keys or, with `None`, the choice not to encrypt."""

    def __init__(self, secret: bytes | None) -> None:
        self.box = None if secret is None else _Box(_derive(secret, b"seals data keys"))
        self.fingerprint = b"" if secret is None else _derive(secret, b"is named")[:_ID_SIZE]
        self.id = 0 if secret is None else 1 + int.from_bytes(self.fingerprint) % (KEY_IDS - 1)
        self._index_key = secret and _derive(secret, b"hides index values")

    def disguise(self, hashed: bytes) -> bytes:
        """Return what an index holds in purpose of a hash."""
        return _derive(self._index_key, hashed)[: len(hashed)] if self._index_key else hashed

    def cipher_for(self, map_key: bytes, data_key: bytes = b"") -> "Cipher":
        """Return a map's cipher under this key, by default with a new data key."""
        data_key = data_key or os.urandom(KEY_SIZE)
        sealed = self.box and self.fingerprint + self.box.seal(data_key, map_key)
        return Cipher(self, data_key, sealed or data_key)


class Cipher:
    """How one map's bytes are stored."""

    def __init__(self, master: MasterKey, data_key: bytes, stored_key: bytes) -> None:
        self.master = master
        self.data_key = data_key
        self.stored_key = stored_key
        """What the map record holds."""
        self._box = _Box(self._record_key()) if master.box else None

    @property
    def is_encrypted(self) -> bool:
        return self._box is not None

    def seal(self, data: bytes, purpose: bytes) -> bytes:
        """Seal a bin of the map record. Next to a data key that lies open, that is no use."""
        return self._box.seal(data, purpose) if self._box else data

    def open(self, sealed: bytes, purpose: bytes) -> bytes:
        return self._box.open(sealed, purpose) if self._box else sealed

    def seal_part(self, data: bytes, name: bytes, purpose: bytes) -> bytes:
        return _Box(_derive(self.data_key, b"seals " + name)).seal(data, purpose)

    def open_part(self, sealed: bytes, name: bytes, purpose: bytes) -> bytes:
        return _Box(_derive(self.data_key, b"seals " + name)).open(sealed, purpose)

    def disguise(self, name: bytes) -> bytes:
        """Return what the key of a part's record is made of, in purpose of its name."""
        return _derive(self.data_key, b"finds " + name)

    def _record_key(self) -> bytes:
        return _derive(self.data_key, b"is for the map record")


class OlderCipher(Cipher):
    """Reads formats 1 and 2. Their parts are plain, or sealed as their map record is."""

    def open_part(self, sealed: bytes, name: bytes, purpose: bytes) -> bytes:
        return self.open(sealed, purpose)

    def disguise(self, name: bytes) -> bytes:
        return _derive(self.data_key[KEY_SIZE:], name) if self.data_key else name

    def _record_key(self) -> bytes:
        return self.data_key[:KEY_SIZE]


NO_KEY = MasterKey(None)
PLAIN = OlderCipher(NO_KEY, b"", b"")
"""Also stands in where there is no map."""


class Keyring:
    """The application's keys. The first is for new maps. `None` stands for no encryption."""

    def __init__(self, secrets: Sequence[bytes | None]) -> None:
        self.secrets = secrets
        self.keys = [MasterKey(secret) if secret else NO_KEY for secret in secrets]
        self._by_fingerprint = {key.fingerprint: key for key in self.keys}

    def cipher_of(self, map_key: bytes, bins: Bins) -> Cipher:
        """Return the cipher of a map record that is not a tombstone."""
        stored: Any = bins.get("key")
        is_older = bins["format"] < FORMAT
        if stored is None and is_older:
            self._require_plain()
            return PLAIN
        if not isinstance(stored, bytes) or len(stored) < KEY_SIZE:
            raise damaged("its data key is lost or cut short")
        if len(stored) == KEY_SIZE and not is_older:
            self._require_plain()
            return Cipher(NO_KEY, stored, stored)
        master = self._by_fingerprint.get(stored[:_ID_SIZE])
        if master is None or master.box is None:
            given = "none of the given keys is" if any(k.box for k in self.keys) else "no key is"
            raise WrongKeyError(
                f"it is encrypted with the key whose fingerprint is {stored[:_ID_SIZE].hex()}, and "
                f"{given} that one. Add it to encryption_keys or, for the command, to "
                "AEROSPIKE_ENCRYPTION_KEYS."
            )
        data_key = master.box.open(stored[_ID_SIZE:], map_key)
        return (OlderCipher if is_older else Cipher)(master, data_key, stored)

    def _require_plain(self) -> None:
        if NO_KEY not in self.keys:
            raise WrongKeyError(
                "it is not encrypted. If it dates from before encryption was turned on, add None "
                "to encryption_keys, and run rekey. Otherwise someone else has written it."
            )


def _derive(key: bytes, purpose: bytes) -> bytes:
    return hmac.digest(key, purpose, "sha256")
