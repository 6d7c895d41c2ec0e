"""Hiding the credentials that a thread's metadata holds."""

from collections.abc import Mapping
from typing import Any

from langgraph_aerospike.credentials import PASSWORD_IN_URL, has_secret_name, holds_credential

HIDDEN = "<secret>"


def masked(metadata: Any) -> Any:
    """Return metadata without the values of keys such as `api_key`, or the passwords in URLs."""
    if isinstance(metadata, Mapping):
        return {k: HIDDEN if has_secret_name(k, v) else masked(v) for k, v in metadata.items()}
    if isinstance(metadata, list):
        return [masked(item) for item in metadata]
    if isinstance(metadata, str) and PASSWORD_IN_URL.search(metadata):
        return PASSWORD_IN_URL.sub(rf"\1{HIDDEN}", metadata)
    return HIDDEN if holds_credential("", metadata) else metadata
