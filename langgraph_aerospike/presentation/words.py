"""Marking the words in which two texts differ."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

# Scripts without spaces are compared a character at a time.
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+|\s+|.", re.DOTALL)
_SENTENCE = re.compile(r"[^.!?\n]*[.!?\n]+|[^.!?\n]+")
_LONGEST = 4000
_MOST_COMPARED = 20_000
_CONTEXT = 200
_BLOCK = 4096

Runs = list[tuple[str, bool]]
"""Stretches of a text, each with whether the other text lacks it."""


def marked(before: str, after: str) -> tuple[Runs, Runs]:
    """Of long texts, leave out what is alike, and stop once enough differences are shown."""
    is_long = max(len(before), len(after)) > _LONGEST
    start = max(0, _shared_start(before, after) - _CONTEXT) if is_long else 0
    sides: tuple[Runs, Runs] = ([], [])
    ends, room = [start, start], _LONGEST
    pieces = [*_pieces(*(text[start : start + _MOST_COMPARED] for text in (before, after)))]
    if max(len(before), len(after)) > start + _MOST_COMPARED and len(pieces) > 1:
        # The two were cut at different words, which is no difference.
        pieces.pop()
    for old, new, is_changed in pieces:
        for side, text in enumerate((old, new) if room > 0 else ()):
            is_cut = is_long and not is_changed and len(text) > 3 * _CONTEXT
            shown = text[:_LONGEST] if is_changed else _shortened(text) if is_cut else text
            _extend(sides[side], shown, is_changed)
            ends[side] += len(shown if is_changed else text)
        room -= max(len(old), len(new)) if is_changed else _CONTEXT * is_long
    for runs, text, end in zip(sides, (before, after), ends, strict=True):
        if start:
            runs.insert(0, (f"[{start:,} characters alike] …", False))
        if (rest := len(text) - end) > 0:
            runs.append((f"… [{rest:,} more characters, not compared]", False))
    return sides


def _pieces(before: str, after: str) -> Iterator[tuple[str, str, bool]]:
    """Align by sentences, which is quick, and then by the words of those that differ."""
    left, right = _SENTENCE.findall(before), _SENTENCE.findall(after)
    for kind, a, b, c, d in SequenceMatcher(None, left, right, autojunk=False).get_opcodes():
        one, other = "".join(left[a:b]), "".join(right[c:d])
        if kind != "replace":
            yield one, other, kind != "equal"
            continue
        old, new = _WORD.findall(one), _WORD.findall(other)
        for tag, i, j, k, m in SequenceMatcher(None, old, new).get_opcodes():
            # A space between two changed words reads better as part of one change.
            is_changed = tag != "equal" or (i > 0 and j < len(old) and "".join(old[i:j]) == " ")
            yield "".join(old[i:j]), "".join(new[k:m]), is_changed


def _shortened(text: str) -> str:
    return f"{text[:_CONTEXT]}… [{len(text) - 2 * _CONTEXT:,} characters alike] …{text[-_CONTEXT:]}"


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
