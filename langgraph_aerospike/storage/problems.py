"""Letting a call over many threads go on past a damaged one."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.storage.format import DamagedError

logger = logging.getLogger("langgraph_aerospike")


class Problems:
    """Collects errors about single threads, to report once the rest is done."""

    def __init__(self, kind: type[UnreadableError] = DamagedError) -> None:
        self._kind = kind
        self._errors: dict[str, UnreadableError] = {}

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except self._kind as error:
            self._errors[str(error)] = error

    def raise_any(self, done: str) -> None:
        if self._errors:
            raise UnreadableError(self._summary(done)) from next(iter(self._errors.values()))

    def log_any(self, done: str, instead: Callable[[str], object] | None = None) -> None:
        """For a call that has a result to return. Its errors must name digests, and no ids."""
        if self._errors:
            (instead or logger.warning)(self._summary(done))

    def _summary(self, done: str) -> str:
        first = next(iter(self._errors))
        return (
            f"{done}, and left {len(self._errors)} unreadable thread(s) alone. The first: {first}"
        )
