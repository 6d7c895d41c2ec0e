"""Any value as a tree of bounded size. What is left out has a link to a page of its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from langgraph_aerospike.presentation import (
    PAGE,
    counted,
    picture_type,
    preview,
    scalar,
    visible,
)
from langgraph_aerospike.timetravel import as_message, fields_of
from langgraph_aerospike.viewer.links import step_parameters, url

_LONGEST_TEXT = 1500
_MOST_ITEMS = 20
_MOST_LEVELS = 8
_MOST_SEARCHED = 1000


@dataclass(frozen=True)
class Locator:
    """Where a value is stored: a checkpoint or a memory, and the positions that lead into it."""

    source: Mapping[str, str]
    path: str

    @classmethod
    def at(cls, ref: str, path: str) -> "Locator":
        return cls(step_parameters(ref), path)

    def __truediv__(self, position: int) -> "Locator":
        return Locator(self.source, f"{self.path}.{position}")

    def url(self, page: str = "value", **more: object) -> str:
        return url(page, **self.source, path=self.path, **more)


@dataclass
class Twig:
    """One value in the tree."""

    kind: str
    """`text`, `scalar`, `picture` or `container`."""
    text: str
    where: Locator | None
    is_cut: bool = False
    size: str = ""
    children: list[tuple[str, "Twig"]] = field(default_factory=list)
    skipped: int = 0
    """How many items come before the first child."""
    is_message: bool = False


def items_of(value: Any) -> list[tuple[Any, Any]] | None:
    """Return what a container holds, in an order that is the same for every request."""
    if not isinstance(value, type) and (fields := fields_of(value)) is not None:
        return list(fields.items())
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    return list(enumerate(value)) if isinstance(value, list | tuple) else None


def tree(value: Any, where: Locator | None = None, budget: int = 120, levels: int = 0) -> Twig:
    """`budget` is about how many values the tree may show."""
    if picture_type(value) and where:
        return Twig("picture", "", where)
    if isinstance(value, str):
        size = counted(len(value), "character")
        return Twig("text", value[:_LONGEST_TEXT], where, len(value) > _LONGEST_TEXT, size)
    if (items := items_of(value)) is None:
        return _scalar(value, where)
    is_list = isinstance(value, list | tuple | set | frozenset)
    if not items:
        return Twig("scalar", "[]" if is_list else "{}", where)
    count = min(len(items), _MOST_ITEMS, budget) if levels < _MOST_LEVELS else 0
    # Lists grow at the end, so that is where the news is.
    skipped = len(items) - count if is_list and count else 0
    share = (budget - count) // (count or 1)
    children = [
        (PAGE.cut(visible(key), 200), tree(item, where and where / n, share, levels + 1))
        for n, (key, item) in enumerate(items[skipped : skipped + count], skipped)
    ]
    message = as_message(value)
    size = message.role if message else counted(len(items), "item" if is_list else "key")
    is_cut = count < len(items)
    gist = preview(value)
    return Twig("container", gist, where, is_cut, size, children, skipped, bool(message))


def pictures_in(value: Any, where: Locator, levels: int = 0) -> Iterator[Locator]:
    if picture_type(value):
        yield where
    elif levels < _MOST_LEVELS:
        for position, (_, item) in enumerate((items_of(value) or [])[:_MOST_SEARCHED]):
            yield from pictures_in(item, where / position, levels + 1)


def _scalar(value: Any, where: Locator | None) -> Twig:
    if isinstance(value, bytes | bytearray):
        size = counted(len(value), "byte")
        return Twig("scalar", repr(bytes(value[:16])), where, len(value) > 16, size)
    text = scalar(value)
    size = counted(len(text), "character")
    return Twig("scalar", text[:_LONGEST_TEXT], where, len(text) > _LONGEST_TEXT, size)
