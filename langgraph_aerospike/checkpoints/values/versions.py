"""Channel versions that any saver can count on from.

LangGraph compares versions as they are, and runs a node only if its channel's version is above the
one that it has seen. The stock savers and the Agent Server count on in 32 digits, whatever came
before. After any other kind of version theirs sorts lower, no node runs, and the input is dropped.

So versions are handed out in 32 digits, and a load brings every other kind to that form. They are
stored with nine digits, because a checkpoint holds dozens.
"""

import re
from collections.abc import Mapping
from typing import Any

from langgraph.constants import START

from langgraph_aerospike.runtime import randomness

Version = int | float | str

_DIGITS = 32
_STORED_DIGITS = 9
_PADDING = "0" * (_DIGITS - _STORED_DIGITS)
_NEVER_SEEN = "0" * _DIGITS
_COUNT = re.compile(r"[0-9]+(?=\.|$)")
_IS_STORED_FORM = re.compile(r"[0-9]{9}\.").match
_IS_SHORTENABLE = re.compile(_PADDING + r"[0-9]{9}\.").match
_RUNS_FORMAT = 4


def next_version(current: Any) -> Any:
    if isinstance(current, int | float):
        return current + 1
    count = current.partition(".")[0] if current else _NEVER_SEEN
    # The random part keeps two forks apart in savers that store a value under its version.
    return f"{int(count) + 1:0{len(count)}}.{randomness.getrandbits(23)}"


def shortened(versions: Mapping[str, Any]) -> dict[str, Any]:
    return {
        channel: version[len(_PADDING) :]
        if type(version) is str and _IS_SHORTENABLE(version)
        else version
        for channel, version in versions.items()
    }


def are_same(one: Version | None, other: Version) -> bool:
    return one == other or (one is not None and _as_text(one) == _as_text(other))


def widen(checkpoint: dict[str, Any], *, foreign_too: bool) -> None:
    """Bring a loaded checkpoint's versions to 32 digits, in place.

    Foreign ones, such as integers, are converted only where a run made the checkpoint. Other
    callers expect back what they put.
    """
    versions, seen = checkpoint["channel_versions"], checkpoint.get("versions_seen") or {}
    foreign = []
    for table in (versions, *seen.values()):
        for channel, version in table.items():
            if type(version) is str and _IS_STORED_FORM(version):
                table[channel] = _PADDING + version
            else:
                foreign.append((table, channel))
    is_a_runs = checkpoint.get("v", 0) >= _RUNS_FORMAT or START in versions or "__input__" in seen
    if not (foreign and foreign_too and is_a_runs):
        return
    for table, channel in foreign:
        table[channel] = _as_text(table[channel])
    # Where kinds were mixed, a count can have started again at 1. A node can only have seen a
    # channel's present version or an earlier one, so one that now sorts higher was earlier.
    for table in seen.values():
        for channel, version in table.items():
            if channel in versions and version > versions[channel]:
                table[channel] = _NEVER_SEEN


def _as_text(version: Version) -> str:
    if not isinstance(version, str):
        return f"{version:0{_DIGITS + 17}.16f}" if version % 1 else f"{int(version):0{_DIGITS}}.0"
    count = _COUNT.match(version)
    return "0" * (_DIGITS - count.end()) + version if count else version
