"""Holding back a run's writes to its store. The run reads them as if they had been made."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from datetime import UTC, datetime
from typing import Any, NamedTuple

from langgraph.store.base import (
    BaseStore,
    GetOp,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
)

from langgraph_aerospike.memory import compile_filter
from langgraph_aerospike.runtime import Plan, Wait, afollow, follow

diverted: ContextVar["Overlay | None"] = ContextVar("overlay", default=None)
"""An `AerospikeStore` looks here, since a node can also reach one without LangGraph's help."""


class HeldWrite(NamedTuple):
    """A `put` or a `delete`, and when it was made."""

    op: PutOp
    time: float

    def as_item(self) -> SearchItem:
        made, op = datetime.fromtimestamp(self.time, UTC), self.op
        return SearchItem(op.namespace, op.key, deepcopy({**(op.value or {})}), made, made)


class Overlay:
    """The held writes of one run, or of all the runs of one fork.

    Args:
        earlier: The writes to `store` that were held before.
        keep: Is told of each new one, and returns how to wait until it is stored.
    """

    def __init__(
        self,
        store: BaseStore | None = None,
        earlier: Iterable[HeldWrite] = (),
        keep: Callable[[BaseStore, HeldWrite], Wait] | None = None,
    ) -> None:
        self._views: dict[int, OverlaidStore] = {}
        self._keep = keep
        if store is not None:
            self.over(store).held.update({write.op[:2]: write for write in earlier})

    def __deepcopy__(self, memo: object) -> "Overlay":
        # It travels in the run's config, which nodes copy.
        return self

    def over(self, store: BaseStore) -> "OverlaidStore":
        if isinstance(store, OverlaidStore):
            return store
        return self._views.setdefault(id(store), OverlaidStore(store, self._keep))

    @contextmanager
    def diverting(self) -> Iterator[None]:
        token = diverted.set(self)
        try:
            yield
        finally:
            diverted.reset(token)


class OverlaidStore(BaseStore):
    """A store with writes laid over it. Nothing reaches the real one, not even a TTL's refresh.

    A held memory has no vector, so a search lists it first, with no score.
    """

    def __init__(
        self, real: BaseStore, keep: Callable[[BaseStore, HeldWrite], Wait] | None
    ) -> None:
        self._real, self._keep = real, keep
        self.supports_ttl, self.ttl_config = real.supports_ttl, real.ttl_config
        self.held: dict[tuple[tuple[str, ...], str], HeldWrite] = {}

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return follow(self._results(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await afollow(self._results(ops))

    def _results(self, ops: Iterable[Op]) -> Plan[list[Result]]:
        results = []
        for op in ops:
            results.append((yield from self._result(op)))
        return results

    def _result(self, op: Op) -> Plan[Any]:
        if isinstance(op, PutOp):
            write = HeldWrite(op._replace(value=deepcopy(op.value)), time.time())
            if self._keep:
                yield self._keep(self._real, write)
            self.held[op.namespace, op.key] = write
            return None
        if not isinstance(op, GetOp):
            return (yield from self._found(op) if isinstance(op, SearchOp) else self._listed(op))
        if held := self.held.get((op.namespace, op.key)):
            return None if held.op.value is None else held.as_item()
        return (yield from self._read(op._replace(refresh_ttl=False)))

    def _found(self, op: SearchOp) -> Plan[list[SearchItem]]:
        end, wanted, prefix = op.offset + op.limit, compile_filter(op.filter), op.namespace_prefix
        real = yield from self._read(
            op._replace(offset=0, limit=end + len(self.held), refresh_ttl=False)
        )
        own = [
            write.as_item()
            for write in reversed(self._puts())
            if write.op.namespace[: len(prefix)] == prefix
            and (wanted is None or wanted.matches({**(write.op.value or {})}))
        ]
        own += (item for item in real if (item.namespace, item.key) not in self.held)
        return own[op.offset : end]

    def _listed(self, op: ListNamespacesOp) -> Plan[list[tuple[str, ...]]]:
        end = op.offset + op.limit
        real = yield from self._read(op._replace(offset=0, limit=end))
        own = {write.op.namespace for write in self._puts()}
        for kind, path in op.match_conditions or ():
            own = {labels for labels in own if _fits(labels, path, is_prefix=kind == "prefix")}
        return sorted({*real, *(labels[: op.max_depth] for labels in own)})[op.offset : end]

    def _puts(self) -> list[HeldWrite]:
        return [write for write in [*self.held.values()] if write.op.value is not None]

    def _read(self, op: Op) -> Plan[Any]:
        token = diverted.set(None)
        try:
            (result,) = yield Wait.either(self._real.batch, self._real.abatch, [op])
        finally:
            diverted.reset(token)
        return result


def _fits(labels: tuple[str, ...], path: tuple[str, ...], *, is_prefix: bool) -> bool:
    part = labels[: len(path)] if is_prefix else labels[max(0, len(labels) - len(path)) :]
    return len(part) == len(path) and all(p in ("*", q) for p, q in zip(path, part, strict=True))
