"""The keywords that the saver and the store share, and checks that both make of their arguments."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.storage import KEY_SIZE, LARGEST_VALUE, NEVER

DEFAULT_PREFIX = "langgraph"
MAX_VALUE_SIZE = 256 * 1024 * 1024
CACHE_SIZE = 64 * 1024 * 1024
LONGEST_ID = 64 * 1024

EncryptionKeys = Sequence[bytes | None] | None


class Options(NamedTuple):
    """The shared keywords, checked."""

    prefix: str
    max_value_size: int
    cache_size: int
    keys: Sequence[bytes | None]
    """The first is for what is new. `None` stands for no encryption."""

    @classmethod
    def checked(
        cls, prefix: str, max_value_size: int, cache_size: int, keys: EncryptionKeys
    ) -> Self:
        return cls(
            checked_prefix(prefix),
            whole_number("max_value_size", max_value_size, 1, LARGEST_VALUE),
            whole_number("cache_size", cache_size, 0),
            encryption_keys(keys),
        )


def encryption_keys(given: EncryptionKeys) -> list[bytes | None]:
    """No message here repeats a key."""
    if given is None:
        return [None]
    if not isinstance(given, list | tuple) or not given:
        raise UsageError(
            "encryption_keys takes a list of one or more keys, as in [key]. "
            "Leave it out to store without encryption."
        )
    for position, key in enumerate(given):
        if key is not None and not (isinstance(key, bytes | bytearray) and len(key) == KEY_SIZE):
            found = f"{len(key)} bytes" if isinstance(key, bytes) else f"a {type(key).__name__}"
            raise UsageError(
                f"encryption_keys[{position}] must be {KEY_SIZE} bytes, and is {found}. Make one "
                "with os.urandom(32), and decode one that is kept as base64 or hex first."
            )
    if not any(given):
        # Such as [os.environ.get("KEY")], which must not turn encryption off.
        raise UsageError("encryption_keys holds only None. Give a key, or leave the keyword out.")
    return list(dict.fromkeys(None if key is None else bytes(key) for key in given))


def checked_prefix(prefix: str) -> str:
    if not (isinstance(prefix, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,40}", prefix)):
        raise UsageError(
            f"The prefix {prefix!r} cannot name sets and indexes. "
            "Use 1 to 40 ASCII letters, digits, '_' or '-'."
        )
    return prefix


def whole_number(name: str, value: object, least: int, most: int = NEVER) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        bounds = f"at least {least:,}" if most == NEVER else f"from {least:,} to {most:,}"
        raise UsageError(f"{name} must be a whole number, {bounds}, not {value!r}.")
    return value
