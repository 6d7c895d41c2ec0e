"""What differs between two states, by path."""

import dataclasses
import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import compress, count, repeat, takewhile, zip_longest
from operator import is_not
from typing import Any, Literal

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from langgraph_aerospike.compat import field_of

_ABSENT: Any = object()


@dataclasses.dataclass(frozen=True)
class Change:
    """One difference between two states."""

    path: str
    """Such as `intent`, `files['a.md']` or `messages[id].content`."""
    kind: Literal["added", "removed", "changed", "reordered", "written", "returned"]
    """`written` is a raw write: to a DeltaChannel that there is no graph for, or in a step that
    did not end. `returned` is a `@task`'s result in such a step."""
    before: Any = None
    after: Any = None


def changes(before: Any, after: Any, path: str = "") -> Iterator[Change]:
    if before is after:
        return
    if before is _ABSENT and isinstance(after, list) and after and _by_id(after):
        before = []
    if before is _ABSENT:
        yield Change(path, "added", after=after)
    elif after is _ABSENT:
        yield Change(path, "removed", before=before)
    elif isinstance(before, list) and isinstance(after, list):
        yield from _list_changes(before, after, path)
    elif (old := fields_of(before)) is not None and (new := fields_of(after)) is not None:
        inner = [
            change
            for key in {**old, **new}
            for change in changes(old.get(key, _ABSENT), new.get(key, _ABSENT), _join(path, key))
        ]
        yield from (
            inner if type(before) is type(after) else [Change(path, "changed", before, after)]
        )
    elif not is_equal(before, after):
        yield Change(path, "changed", before, after)


def shared_start(before: list[Any], after: list[Any]) -> int:
    """Count the first items that are the same objects, as those of consecutive states are."""
    return next(compress(count(), map(is_not, before, after)), min(len(before), len(after)))


def equal_start(before: list[Any], after: list[Any]) -> int:
    """Also count copies. A DeltaChannel's snapshot has new objects for old messages."""
    start = shared_start(before, after)
    return start + sum(takewhile(bool, map(_is_copy, before[start:], after[start:])))


def _is_copy(before: Any, after: Any) -> bool:
    if not (isinstance(before, BaseMessage) and type(before) is type(after)):
        return is_equal(before, after)
    # A message's own `==` is slow, and overlooks an id that LangChain made up.
    return is_equal(vars(before), vars(after)) and before.model_extra == after.model_extra


def _list_changes(before: list[Any], after: list[Any], path: str) -> Iterator[Change]:
    start = shared_start(before, after)
    if start == len(before) == len(after):
        return
    old, new, earlier = _by_id(before[start:]), _by_id(after[start:]), _by_id(before[:start])
    if old is None or new is None or earlier is None or earlier.keys() & {*old, *new}:
        # Those after an item that was put in or taken out have only moved.
        alike = map(is_equal, reversed(before[start:]), reversed(after[start:]))
        moved = sum(takewhile(bool, alike)) if len(before) != len(after) else 0
        if moved and all(map(is_equal, before, after)):
            moved = 0
        one, other = (side[start : len(side) - moved] for side in (before, after))
        pairs = zip_longest(one, other, fillvalue=_ABSENT)
        for position, pair in enumerate(pairs, start):
            yield from changes(*pair, f"{path}[{position}]")
        return
    for key in {**old, **new}:
        if key not in old or key not in new or not _is_copy(old[key], new[key]):
            yield from changes(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{path}[{key}]")
    orders = [key for key in old if key in new], [key for key in new if key in old]
    if orders[0] != orders[1]:
        yield Change(path, "reordered", *([*earlier, *order] for order in orders))


def _by_id(items: list[Any]) -> dict[str, Any] | None:
    """Index a list of messages, or of anything else whose items have ids of their own."""
    # This runs over a whole conversation for each step, so it loops in C where it can.
    kinds = set(map(type, items))
    ids: list[Any]
    if kinds == {dict}:
        ids = list(map(dict.get, items, repeat("id")))
    elif not any(issubclass(kind, dict) for kind in kinds):
        ids = list(map(getattr, items, repeat("id"), repeat(None)))
    else:
        ids = [field_of(item, "id") for item in items]
    if not all(issubclass(kind, str) for kind in set(map(type, ids))):
        return None
    found = dict(zip(ids, items, strict=True))
    return found if len(found) == len(items) else None


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def is_equal(before: Any, after: Any) -> bool:
    if before is after or type(before) is not type(after):
        return before is after
    if hasattr(before, "tolist"):
        before, after = before.tolist(), after.tolist()
    # What holds an array has no single answer to `==`.
    with suppress(ValueError):
        if before == after:
            return True
    if isinstance(before, str | bytes | int):
        return False
    # NaN differs from itself, and so does the copy of an object that has no `==` of its own.
    with suppress(pickle.PicklingError, TypeError, AttributeError):
        return pickle.dumps(before) == pickle.dumps(after)
    return False


def _join(path: str, key: Any) -> str:
    if isinstance(key, str) and key.isidentifier():
        return f"{path}.{key}" if path else key
    return f"{path}[{key!r}]"
