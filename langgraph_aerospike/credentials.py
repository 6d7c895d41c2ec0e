"""Telling a credential from an ordinary setting, by its name or by its look."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "<secret>"
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[-. ]")
_SECRET_NAME = re.compile(
    r"(^|_)(pwd|pass|creds|auth|bearer|cookies?|jwt|pat|keys?)(_(value|header|json|b64|v?\d+))?$"
    r"|(token|password|passwd|passphrase|(api|secret|access|private)_?keys?)(_|$)"
    r"|(^|_)(secrets?|credentials?|authorization)(_|$)"
)
_ORDINARY_NAME = re.compile(
    # These name a record, a place or a position. An owner among them must stay findable.
    r"(^|_)((cache|idempotency|dedupe?|partition|shard|sort|primary|foreign|routing|lookup|public"
    r"|project|issue|ticket|order|product|tenant|customer|user|org|company|workspace|team|group"
    r"|agent|thread|conversation|chat|object|s3|file|document|input|output|messages?|state|memory"
    r"|prompt|template|model|flag)_keys?"
    r"|(next|page|continuation|stop|eos|bos|pad)_token|(first|second|last)_pass"
    # These say something about a credential.
    r"|id|name|type|env|path|file|url|endpoint|policy|limit|count|counter|budget|usage|mode|method"
    r"|provider|strategy|scope|expiry|encoding)$"
)
_SECRET_LOOK = re.compile(
    r"^((sk|rk|gsk|hf|xai|pplx|tvly|lsv2|glpat|gh[pousr])[-_][\w-]{20}|github_pat_|xox[a-z]-\d"
    r"|AKIA[A-Z0-9]{16}|AIza[\w-]{35}|Bearer \S+$|Basic [A-Za-z0-9+/]{15,}=*$|eyJ[\w-]+\.[\w-]+\.)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY|https?://[\w-]{20,}@|/(hooks\.slack\.com|api/webhooks)/"
    r"|(?i:(^|[?&; ])(password|pwd|(api_?|account)key|(access_)?token|secret|sig)=[^\s&;]"
    r'|[?&]key=[\w-]{16}|"(authorization|password|api_?key|private_key)":\s*")'
)
PASSWORD_IN_URL = re.compile(r"(://[^/:@\s]*:)[^/\s]+(?=@)")


def has_secret_name(key: object, value: object) -> bool:
    if isinstance(value, bool | None):
        return False
    name = _WORD_BREAK.sub("_", str(key)).lower()
    if not _SECRET_NAME.search(name) or _ORDINARY_NAME.search(name):
        return False
    # Such as `max_token=100`.
    return not isinstance(value, int | float) or "pass" in name or "secret" in name


def holds_credential(key: object, value: object) -> bool:
    if has_secret_name(key, value):
        return True
    if isinstance(value, Mapping):
        return any(holds_credential(*pair) for pair in value.items())
    if isinstance(value, list | tuple):
        return any(holds_credential("", item) for item in value)
    return isinstance(value, str) and bool(
        _SECRET_LOOK.search(value) or PASSWORD_IN_URL.search(value)
    )


def masked(metadata: Any) -> Any:
    """Return metadata without the values of keys such as `api_key`, or the passwords in URLs."""
    if isinstance(metadata, Mapping):
        return {k: HIDDEN if has_secret_name(k, v) else masked(v) for k, v in metadata.items()}
    if isinstance(metadata, list):
        return [masked(item) for item in metadata]
    if isinstance(metadata, str) and PASSWORD_IN_URL.search(metadata):
        return PASSWORD_IN_URL.sub(rf"\1{HIDDEN}", metadata)
    return HIDDEN if holds_credential("", metadata) else metadata
