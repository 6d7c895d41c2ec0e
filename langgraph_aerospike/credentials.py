"""Telling a credential from an ordinary setting, by its name or by its look."""

import re
from collections.abc import Mapping

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[-. ]")
_SECRET_NAME = re.compile(
    r"((^|_)(secrets?|pwd|pass|creds|credentials?|authorization|auth|bearer|cookies?|jwt|pat|keys?)"
    r"|token|password|passwd|passphrase|(api|secret|access|private)keys?)"
    r"(_(value|header|json|b64|base64|v?\d+))?$"
)
# These name a record, a place or a position. An owner among them must stay findable.
_ORDINARY_NAME = re.compile(
    r"(^|_)((cache|idempotency|dedupe?|partition|shard|sort|primary|foreign|routing|lookup|public"
    r"|project|issue|ticket|order|tenant|customer|user|org|team|group|thread|conversation|chat"
    r"|object|s3|file|document|input|output|messages?|state|memory|prompt|template|model|flag)_keys?"
    r"|(page|continuation|stop|eos|bos|pad)_token|(first|second|last)_pass)$"
)
_SECRET_LOOK = re.compile(
    r"^((sk|rk)[-_][\w-]{20}|gh[pousr]_\w{30}|github_pat_|xox[a-z]-\d|AKIA[A-Z0-9]{16}|AIza[\w-]{35}"
    r"|Bearer \S+$|eyJ[\w-]+\.[\w-]+\.)|-----BEGIN [A-Z ]*PRIVATE KEY"
    r"|(?i:(^|[?&; ])(password|pwd|(api_?|account)key|(access_)?token|secret|sig)=[^\s&;])"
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
