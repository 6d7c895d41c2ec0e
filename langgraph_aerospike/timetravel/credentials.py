"""Hiding the credentials that LangGraph copies from a run's `configurable` into its metadata."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "<secret>"

_SECRET_NAME = re.compile(
    r"(^|_)(secrets?|token|password|passwd|pwd|passphrase|credentials?|authorization|auth|bearer"
    r"|cookies?|jwt|apikey|(api|access|private|secret|signing|encryption|license)_keys?)"
    r"(_(key|value|header))?$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")
_PASSWORD_IN_URL = re.compile(r"(://[^/:@\s]*:)[^/\s]+(?=@)")


def masked(metadata: Any) -> Any:
    """Return metadata without the values of keys such as `api_key`, or the passwords in URLs."""
    if isinstance(metadata, Mapping):
        return {k: HIDDEN if _is_secret(k, v) else masked(v) for k, v in metadata.items()}
    if isinstance(metadata, list):
        return [masked(item) for item in metadata]
    if isinstance(metadata, str):
        return _PASSWORD_IN_URL.sub(rf"\1{HIDDEN}", metadata)
    return metadata


def _is_secret(key: Any, value: Any) -> bool:
    name = _WORD_BREAK.sub("_", str(key)).lower()
    return not isinstance(value, bool | None) and _SECRET_NAME.search(name) is not None
