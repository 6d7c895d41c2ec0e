"""Marking the words in which two texts differ."""

import re
from difflib import SequenceMatcher

# Scripts without spaces are compared a character at a time.
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+|\s+|.", re.DOTALL)
_LONGEST = 4000
_CONTEXT = 200
_BLOCK = 4096

Runs = list[tuple[str, bool]]
"""Stretches of a text, each with whether the other text lacks it."""


def marked(before: str, after: str) -> tuple[Runs, Runs]:
    """Of long texts, give the stretch where they first differ."""
    is_long = max(len(before), len(after)) > _LONGEST
    start = max(0, _shared_start(before, after) - _CONTEXT) if is_long else 0
    old, new = (_WORD.findall(text[start : start + _LONGEST]) for text in (before, after))
    left: Runs = []
    right: Runs = []
    for kind, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes():
        # A space between two changed words reads better as part of one change.
        is_changed = kind != "equal" or (a > 0 and b < len(old) and "".join(old[a:b]) == " ")
        _extend(left, "".join(old[a:b]), is_changed)
        _extend(right, "".join(new[c:d]), is_changed)
    for runs, text in ((left, before), (right, after)):
        if start:
            runs.insert(0, (f"[{start:,} characters alike] …", False))
        if (rest := len(text) - start - _LONGEST) > 0:
            runs.append((f"… [{rest:,} more characters, not compared]", False))
    return left, right


def _extend(runs: Runs, text: str, is_changed: bool) -> None:
    if runs and runs[-1][1] == is_changed:
        text = runs.pop()[0] + text
    if text:
        runs.append((text, is_changed))


def _shared_start(before: str, after: str) -> int:
    """Compare by blocks first, since megabytes are too many to take a character at a time."""
    at = 0
    while at < len(before) and before[at : at + _BLOCK] == after[at : at + _BLOCK]:
        at += _BLOCK
    end = min(len(before), len(after))
    return next((n for n in range(at, end) if before[n] != after[n]), end)
