"""Making URLs and reading them.

Every page is at the top level, and takes its ids in the query. So links are relative, and work
under any path, and an id may hold anything, such as slashes and dots.
"""

import json
import re
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request

from langgraph_aerospike.credentials import HIDDEN
from langgraph_aerospike.errors import UsageError

_MOST_DIGITS = 12
_LONGEST_FILTER = 200


def url(page: str, **parameters: object) -> str:
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    return f"./{page}?{urlencode(given, safe='@', errors='surrogatepass')}".removesuffix("?")


def short_id(ref: str) -> str:
    return ref.rpartition("@")[2]


def step_parameters(ref: str) -> dict[str, str]:
    thread_id, _, at = ref.rpartition("@")
    return {"id": thread_id, "at": at}


def step_url(ref: str, page: str = "thread", /, **more: object) -> str:
    return url(page, **step_parameters(ref), **more)


def filter_url(key: object, value: object) -> str | None:
    """Return the list of the threads that have this metadata, if the search form can say it."""
    if not (isinstance(value, str | int) and re.fullmatch(r"[\w.-]+", str(key))):
        return None
    text = value if isinstance(value, str) else json.dumps(value)
    is_usable = text.isprintable() and len(text) <= _LONGEST_FILTER and HIDDEN not in text
    quoted = text if re.fullmatch(r"[\w.@+-]+", text) else f'"{text}"'
    return url("", where=f"{key}={quoted}") if is_usable and '"' not in text else None


def first_page(refs: list[str]) -> str:
    """Return the URL that opens the list, one step, or the comparison of two."""
    if len(refs) == 2:
        return url("compare", a=refs[0], b=refs[1])
    return step_url(refs[0]) if refs else url("")


class Fields(dict[str, str]):
    """What a request's query or form holds. What it lacks is empty text."""

    @classmethod
    def in_query(cls, request: Request) -> "Fields":
        try:
            return cls(parse_qsl(request.scope["query_string"].decode(), errors="surrogatepass"))
        except UnicodeError:
            raise UsageError("The link is garbled. Copy it again, whole.") from None

    def __missing__(self, name: str) -> str:
        return ""

    def required(self, name: str) -> str:
        if not self[name]:
            raise UsageError(f"The link lacks its {name!r}. Copy it again, whole.")
        return self[name]

    def ticked(self, group: str) -> list[str]:
        """Return the boxes that are ticked, of those whose names are `group:name`."""
        return [name.removeprefix(f"{group}:") for name in self if name.startswith(f"{group}:")]

    def number(self, name: str) -> int:
        text = self[name] or "0"
        if not (text.isdecimal() and len(text) <= _MOST_DIGITS):
            raise UsageError(f"The link's {name!r} must be a whole number.")
        return int(text)
