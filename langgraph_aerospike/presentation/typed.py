"""What people type: dates, `key=value` pairs and namespaces."""

import json
import math
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import product
from typing import Any

from langgraph_aerospike.errors import UsageError

_DATE_FORMS = 'Write it as 2026-03-31, "2026-03-31 14:00", yesterday, monday, "3 days ago" or 12h.'
_UNITS = {"y": "years", "mo": "months", "w": "weeks", "wk": "weeks", "d": "days", "h": "hours"}
_MOST_FILTERS = 256
_PAIR = re.compile(
    r"""(?P<key>[^\s=]+)\s*=\s*(?:(["'])(?P<quoted>.*?)\2|(?P<bare>.*?))(?:\s+(?=[^\s=]+\s*=)|$)"""
)
_SPAN = re.compile(r"\d\s*(s|m|sec\w*|min\w*|hours?|days?|weeks?|months?|years?)\b|ago|now")


def moment(text: str | None) -> datetime | None:
    """Read a time in the local zone. A day means its start."""
    if text is None:
        return None
    # In a form, no shell takes the quotes away.
    text = text.strip().strip("\"'")
    try:
        if iso_day := re.match(r"\d{4}-\d\d-\d\d|\d{8}$", text):
            # On its own, because the lenient parser would swap a month 13 with the day.
            day = datetime.fromisoformat(iso_day[0])
        readings = {day} if iso_day and iso_day[0] == text else _readings(text.lower())
        if len(readings) == 1:
            return readings.pop().astimezone()
    except (ValueError, OverflowError) as error:
        raise UsageError(f"{text!r} is no date: {error}. {_DATE_FORMS}") from None
    if readings:
        raise UsageError(
            f"{text!r} could be {' or '.join(f'{r:%F}' for r in sorted(readings))}. Which?"
        )
    raise UsageError(f"Cannot read {text!r} as one time. {_DATE_FORMS}")


def interval(since: str | None, until: str | None) -> dict[str, datetime | None]:
    """The same day at both ends means that whole day."""
    start, end = moment(since), moment(until)
    if start and start == end and start.time() == datetime.min.time():
        end = (start.replace(tzinfo=None) + timedelta(days=1)).astimezone()
    if since and start and end and start > end:
        # Typed at noon, "9am" until "5pm" means yesterday at both ends.
        if not (earlier := _latest(since.strip().strip("\"'").lower(), end.replace(tzinfo=None))):
            raise UsageError(f"The start, {start:%F %R}, is after the end, {end:%F %R}. Swap them.")
        start = earlier.astimezone()
    return {"since": start, "until": end}


def _latest(text: str, now: datetime) -> datetime | None:
    """Read a time of day or a day of the month as the last such one that has begun."""
    if day := re.fullmatch(r"(?:the )?(\d\d?)(?:st|nd|rd|th)", text):
        days = (datetime.combine(now, datetime.min.time()) - timedelta(days=n) for n in range(62))
        return next((one for one in days if one.day == int(day[1])), None)
    if not (clock := re.fullmatch(r"(\d\d?)(?::(\d\d))?(?::(\d\d))?\s*([ap])?(?:\.?m\.?)?", text)):
        return None
    hour, minute, second = (int(part or 0) for part in clock.groups()[:3])
    if clock[4] and 1 <= hour <= 12:
        hour = hour % 12 + 12 * (clock[4] == "p")
    elif clock[4] or not clock[2]:
        return None
    today = now.replace(hour=hour, minute=minute, second=second, microsecond=0)
    return today - timedelta(days=today > now)


def _readings(text: str) -> set[datetime]:
    # A bare number has no unit, and "last week" is a period with two ends.
    if re.fullmatch(r"[-+]?\d*\.?\d*|(this|last|next|past) (week|month|year)", text):
        return set()
    if latest := _latest(text, datetime.now()):
        return {latest}
    # Imported late: it takes longer to load than most commands take to run.
    from dateparser.date import DateDataParser

    text = re.sub(r"(?<=\d)\s*(y|mo|wk?|d|h)\b", lambda unit: " " + _UNITS[unit[1]], text)
    text = re.sub(r"^last (?=\w+day\b)", "", text)
    settings: Any = {
        "PREFER_DATES_FROM": "past",
        "PREFER_DAY_OF_MONTH": "first",
        "PREFER_MONTH_OF_YEAR": "first",
        "RELATIVE_BASE": datetime.now(),
        "RETURN_TIME_AS_PERIOD": True,
    }
    readings = set()
    for order in ["YMD"] if re.match(r"\d{4}\D", text) else ["DMY", "MDY"]:
        parser = DateDataParser(["en"], settings={**settings, "DATE_ORDER": order})
        parsed = parser.get_date_data(text)
        if found := parsed.date_obj:
            exact = parsed.period == "time" or _SPAN.search(text)
            readings.add(
                found if exact else found.replace(hour=0, minute=0, second=0, microsecond=0)
            )
    return readings


def assignments(pairs: Sequence[str] | None) -> dict[str, Any]:
    """A value is JSON if it reads as that, and text otherwise."""
    return {key: json_or_text(text) for key, text in _split(pairs)}


def pairs_in(text: str) -> list[str]:
    """Split a line of `key=value` pairs. Only quotes around a whole value are not part of it."""
    found = [*_PAIR.finditer(text := text.strip())]
    if "".join(pair[0] for pair in found) != text:
        raise UsageError(
            f'Cannot use {text!r}. Write key=value pairs, such as user_id=c100 plan="pro plus".'
        )
    return [
        f"{pair['key']}={pair['bare'] if pair['quoted'] is None else pair['quoted']}"
        for pair in found
    ]


def filters(pairs: Sequence[str] | None) -> list[dict[str, Any]]:
    """Return a filter for each reading: `id=7` should find the number and the text alike."""
    readings = [[(key, value) for value in _meanings(text)] for key, text in _split(pairs)]
    if math.prod(map(len, readings)) > _MOST_FILTERS:
        raise UsageError("Too many of the values could be text or a number. Give fewer pairs.")
    return [dict(choice) for choice in product(*readings)]


def _meanings(text: str) -> list[Any]:
    # A value that was pasted, or read from a file, often has a space or a line end around it.
    found = [text, text.strip(), json_or_text(text.strip())]
    return [value for position, value in enumerate(found) if value not in found[:position]]


def _split(pairs: Sequence[str] | None) -> list[tuple[str, str]]:
    found: dict[str, str] = {}
    for pair in pairs or []:
        key, separator, text = pair.partition("=")
        if not (key.strip() and separator) or key.strip() in found:
            raise UsageError(f"Cannot use {pair!r}. Write key=value, and each key only once.")
        found[key.strip()] = text
    return list(found.items())


def json_or_text(text: str) -> Any:
    try:
        return from_json(text.lower() if text in ("True", "False") else text)
    except json.JSONDecodeError:
        return text


def from_json(text: str) -> Any:
    """Raise `JSONDecodeError` for what is not JSON, and say so if it is too much of it."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        raise
    except (RecursionError, ValueError):
        raise UsageError(
            "A value has too many brackets or digits to be read as JSON. Shorten it or, if it is "
            "text, put it in double quotes."
        ) from None


def namespace(text: str | None) -> tuple[str, ...]:
    """Read labels that are joined by periods. LangGraph allows no period in a label."""
    labels = tuple(text.split(".")) if text else ()
    if not all(labels):
        raise UsageError(f"{text!r} has an empty label. Write it as users.c100.")
    return labels


def statuses(given: Sequence[str] | None) -> list[str] | None:
    """Read `failed`, `cut-off` and `"Cut off, waiting"` alike."""
    words = (word.strip().lower() for text in given or () for word in text.split(","))
    return [re.sub(r"[\s-]+", "_", word) for word in words if word] or None


def names(given: Sequence[str] | None) -> list[str]:
    """Read `--live a --live b` and `--live "a, b"` alike."""
    return [name for text in given or () for name in map(str.strip, text.split(",")) if name]
