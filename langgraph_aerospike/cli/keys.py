"""Encryption keys for the command. Never from its arguments, which other users can see."""

import base64
import os
import re
from pathlib import Path

from langgraph_aerospike.errors import UsageError

_KEYS = "AEROSPIKE_ENCRYPTION_KEYS"
_FILE = "AEROSPIKE_ENCRYPTION_KEYS_FILE"


def encryption_keys() -> list[bytes | None] | None:
    text, path = os.environ.get(_KEYS), os.environ.get(_FILE)
    if text and path:
        raise UsageError(f"Both {_KEYS} and {_FILE} are set. Unset one.")
    if not (text or path):
        return None
    source = f"the file {path!r}" if path else _KEYS
    if path:
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise UsageError(
                f"Cannot read {source}, which {_FILE} names ({type(error).__name__}). It must be "
                "UTF-8 text with a key on each line, in base64 or hex."
            ) from None
    if not (words := re.findall(r"""[^\s,;"']+""", re.sub(r"#.*", "", text or ""))):
        raise UsageError(f"There is no key in {source}. Write one in base64 or hex.")
    return [_decoded(word, f"Key {number} in {source}") for number, word in enumerate(words, 1)]


def _decoded(word: str, which: str) -> bytes | None:
    if word.lower() == "none":
        return None
    if re.fullmatch(r"[0-9a-fA-F]{64}", word):
        return bytes.fromhex(word)
    if re.fullmatch(r"[A-Za-z0-9+/_-]{43}=?", word):
        return base64.urlsafe_b64decode(word.removesuffix("=") + "=")
    raise UsageError(
        f"{which} is not 32 bytes in base64 or hex, nor the word none. "
        "`openssl rand -base64 32` makes one."
    )
