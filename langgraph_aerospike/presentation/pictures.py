"""Recognizing photos among stored values, by their first bytes and not by what they claim."""

import base64
import re
from typing import Any

# No SVG, which can hold scripts.
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_DATA_URL = re.compile(r"(data:image/[\w.+-]+;base64,)?")
_SIGNATURE_IN_BASE64 = 16


def picture_type(value: Any) -> str | None:
    start = picture_bytes(value, _SIGNATURE_IN_BASE64)
    return next((kind for kind, signature in _SIGNATURES.items() if signature.match(start)), None)


def picture_bytes(value: Any, length: int | None = None) -> bytes:
    """Return bytes as they are, and text decoded from base64. Anything else is no picture."""
    if isinstance(value, bytes | bytearray):
        return bytes(value[:length])
    if not (isinstance(value, str) and (prefix := _DATA_URL.match(value))):
        return b""
    try:
        return base64.b64decode(value[prefix.end() : length and prefix.end() + length])
    except ValueError:
        return b""
