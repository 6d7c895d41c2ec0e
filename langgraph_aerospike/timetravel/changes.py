"""What differs between two states, by path."""

import dataclasses
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any, Literal

from pydantic import BaseModel

_ABSENT: Any = object()


@dataclasses.dataclass(frozen=True)
class Change:
    """One difference between two states."""

    path: str
    """Such as `intent`, `files['a.md']` or `messages[id].content`."""
    kind: Literal["added", "removed", "changed", "reordered", "written"]
    """`written` is a raw write to a DeltaChannel, for when there is no graph to apply it."""
    before: Any = None
    after: Any = None


def changes(before: Any, after: Any, path: str = "") -> Iterator[Change]:
    if before is _ABSENT and isinstance(after, list) and after and _by_id(after):
        before = []
    if before is _ABSENT:
        yield Change(path, "added", after=after)
    elif after is _ABSENT:
        yield Change(path, "removed", before=before)
    elif isinstance(before, list) and isinstance(after, list):
        yield from _list_changes(before, after, path)
    elif (old := _fields(before)) is not None and (new := _fields(after)) is not None:
        inner = [
            change
            for key in {**old, **new}
            for change in changes(old.get(key, _ABSENT), new.get(key, _ABSENT), _join(path, key))
        ]
        yield from (
            inner if type(before) is type(after) else [Change(path, "changed", before, after)]
        )
    elif not _same(before, after):
        yield Change(path, "changed", before, after)


def _list_changes(before: list[Any], after: list[Any], path: str) -> Iterator[Change]:
    old, new = _by_id(before), _by_id(after)
    if old is None or new is None:
        for position, pair in enumerate(zip_longest(before, after, fillvalue=_ABSENT)):
            yield from changes(*pair, f"{path}[{position}]")
        return
    for key in {**old, **new}:
        if key not in old or key not in new or not _same(old[key], new[key]):
            yield from changes(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{path}[{key}]")
    orders = [key for key in old if key in new], [key for key in new if key in old]
    if orders[0] != orders[1]:
        yield Change(path, "reordered", *orders)


def _by_id(items: list[Any]) -> dict[str, Any] | None:
    """Index a list of messages, or of anything else whose items have ids of their own."""
    ids = [
        item.get("id") if isinstance(item, dict) else getattr(item, "id", None) for item in items
    ]
    found = {key: item for key, item in zip(ids, items, strict=True) if isinstance(key, str)}
    return found if len(found) == len(items) else None


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _same(before: Any, after: Any) -> bool:
    if type(before) is not type(after):
        return False
    if hasattr(before, "tolist"):
        before, after = before.tolist(), after.tolist()
    try:
        # Only NaN differs from itself.
        return bool(before == after or (before != before and after != after))
    except ValueError:
        # A message that holds an array has no single answer. Its fields are compared instead.
        return False


def _join(path: str, key: Any) -> str:
    if isinstance(key, str) and key.isidentifier():
        return f"{path}.{key}" if path else key
    return f"{path}[{key!r}]"
