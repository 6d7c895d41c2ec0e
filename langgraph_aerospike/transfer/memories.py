"""Moving memories from one store to another, with their dates, expiries and vectors."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from langgraph.store.base import BaseStore, GetOp, InvalidNamespaceError, Item, PutOp

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.memory import (
    SECOND,
    Embedder,
    Labels,
    Memories,
    MemoryWrite,
    checked_write,
    decode_value,
    dims_of,
    pack_vector,
)
from langgraph_aerospike.reports import MemoryTransferReport
from langgraph_aerospike.transfer.sources.stores import MemorySource, SourceMemory, moment_of


class MemoryMove(NamedTuple):
    """Which memories to move, and how."""

    prefix: Labels = ()
    include_deleted: bool = False
    dry_run: bool = False
    embedder: Embedder | None = None
    """The target's."""
    embed_again: bool = False


def import_memories(
    target: Memories, source: MemorySource, move: MemoryMove
) -> MemoryTransferReport:
    """Bring the memories of a store that is not ours."""
    delivery = _Delivery(move)
    for page in source:
        writes = []
        for memory in page:
            if tuple(memory.namespace or ())[: len(move.prefix)] != move.prefix:
                continue
            if not memory.dates.has_expired():
                delivery.report.memories += 1
                try:
                    writes.append(_write(memory, target.max_value_size, move))
                except (UsageError, InvalidNamespaceError) as error:
                    delivery.report.problems.append(_about(memory.namespace, memory.key, error))
        delivery.send(target, writes)
    return delivery.report


def copy_memories(
    source: Memories, target: Memories, move: MemoryMove, *, has_index: bool
) -> MemoryTransferReport:
    """Copy between two of our stores. `has_index` says whether the source has one."""
    delivery = _Delivery(move)
    with target.receivers(source) as (for_plain, for_encrypted):
        for page, is_encrypted in source.batches(move.prefix):
            writes = []
            for write in _unexpired(page):
                delivery.report.memories += 1
                if len(write.value or b"") > target.max_value_size:
                    reason = "It is over the target's max_value_size. Raise that."
                    delivery.report.problems.append(_about(write.namespace, _key(write), reason))
                else:
                    writes.append(_for_the_index(write, move, has_index=has_index))
            delivery.send(for_encrypted if is_encrypted else for_plain, writes)
    return delivery.report


def back_up(
    source: Memories, target: Memories, move: MemoryMove, *, has_index: bool
) -> MemoryTransferReport:
    """Copy all that the source has, and leave nothing in the target that needs an old key."""
    move = move._replace(include_deleted=True)
    report = copy_memories(source, target, move, has_index=has_index)
    report.problems += target.database.rekey_as_receiver(source.database)
    return report


class _Delivery:
    """Writes what the target lacks, a page at a time, and counts it."""

    def __init__(self, move: MemoryMove) -> None:
        if move.embed_again and not move.embedder:
            raise UsageError("embed_again needs a model. Open this store with an index.")
        self._move = move
        self.report = MemoryTransferReport(dry_run=move.dry_run)

    def send(self, target: Memories, writes: list[MemoryWrite]) -> None:
        difference = target.compare(writes, include_deleted=self._move.include_deleted)
        self.report.deleted += len(difference.deleted)
        if self._move.dry_run:
            self.report.new += len(difference.new)
            return
        if self._move.embedder:
            self._move.embedder.embed(difference.new)
        self.report.new += target.write(difference.new)
        target.write(difference.extended)


def _write(memory: SourceMemory, max_value_size: int, move: MemoryMove) -> MemoryWrite:
    if memory.value is None:
        raise UsageError("It has no value.")
    given, embedder = memory.vectors, move.embedder
    if given and embedder and (move.embed_again or len(given[0]) != embedder.dims):
        given = None
    index: list[str] | None = None if given is None else []
    op = PutOp(memory.namespace, memory.key, memory.value, index, memory.ttl_minutes)
    write = checked_write(op, embedder, max_value_size)
    write.dates = memory.dates
    write.vectors = [pack_vector(numbers, len(numbers)) for numbers in given or ()]
    return write


def _for_the_index(write: MemoryWrite, move: MemoryMove, *, has_index: bool) -> MemoryWrite:
    """Have the target's model embed a memory, unless its vectors fit or it is to have none."""
    if move.embedder and write.value:
        if write.vectors:
            needs_new = move.embed_again or dims_of(write.vectors[0]) != move.embedder.dims
        else:
            needs_new = not has_index
        if needs_new:
            write.vectors = ()
            write.texts = move.embedder.texts_of(decode_value(write.value), None)
    return write


def move_out(
    source: Memories, target: BaseStore, prefix: Labels, *, has_index: bool
) -> MemoryTransferReport:
    """Put memories into any sync store, which dates and embeds them anew."""
    report, losses = MemoryTransferReport(), set()

    for page, is_encrypted in source.batches(prefix):
        usual: list[MemoryWrite] = []
        odd: list[MemoryWrite] = []
        for write in _unexpired(page):
            report.memories += 1
            (odd if _is_odd(write) else usual).append(write)
            if is_encrypted:
                losses.add("Encrypted memories are not encrypted in the target.")
            if write.ttl and not target.supports_ttl:
                losses.add("The target has no TTLs, so no memory expires there.")
        _offer(target, usual, report, has_index=has_index)
        for write in odd:
            try:
                _offer(target, [write], report, has_index=has_index)
            except Exception as error:
                reason = f"The target refuses it ({type(error).__name__})."
                report.problems.append(_about(write.namespace, _key(write), reason))
    report.problems += sorted(losses)
    return report


def _offer(
    target: BaseStore,
    writes: list[MemoryWrite],
    report: MemoryTransferReport,
    *,
    has_index: bool,
) -> None:
    held = target.batch([GetOp(w.namespace, _key(w), refresh_ttl=False) for w in writes])
    ops = []
    for write, item in zip(writes, held, strict=True):
        value = decode_value(write.value or b"")
        if isinstance(item, Item) and write.dates:
            if item.value == value:
                continue
            if moment_of(item.updated_at) > write.dates.updated:
                reason = "The target has a later value, which was left as it is."
                report.problems.append(_about(write.namespace, _key(write), reason))
                continue
        minutes = write.ttl / SECOND / 60 if write.ttl and target.supports_ttl else None
        is_unindexed = has_index and not write.vectors
        ops.append(
            PutOp(write.namespace, _key(write), value, False if is_unindexed else None, minutes)
        )
    target.batch(ops)
    report.new += len(ops)


def _is_odd(write: MemoryWrite) -> bool:
    """Postgres refuses a NUL character, for one. That must not stop the other memories."""
    name = "".join([*write.namespace, _key(write)])
    return not name.isprintable() or b"\\u0000" in (write.value or b"")


def _unexpired(writes: Iterable[MemoryWrite]) -> Iterator[MemoryWrite]:
    return (write for write in writes if not (write.dates and write.dates.has_expired()))


def _key(write: MemoryWrite) -> str:
    return write.key.decode(errors="surrogatepass")


def _about(namespace: object, key: str, reason: object) -> str:
    return f"{key!r} in {namespace!r}: {reason}"
