"""Writing another store's memories here, with their dates, expiries and vectors."""

from dataclasses import dataclass, field

from langgraph.store.base import InvalidNamespaceError, PutOp

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.memory import model, requests, vectors
from langgraph_aerospike.memory.embedding import Embedder
from langgraph_aerospike.memory.model import MemoryWrite
from langgraph_aerospike.memory.repository import MemoryRepository
from langgraph_aerospike.moving.memory_sources import MemorySource, SourceMemory


@dataclass
class MemoryImportReport:
    """What an import of memories brought, and what it could not."""

    memories: int = 0
    """How many the source has, without the expired ones."""
    new: int = 0
    """How many were missing here, older, or without vectors."""
    problems: list[str] = field(default_factory=list)
    """Each memory that was left behind, and why."""


def import_memories(
    repository: MemoryRepository,
    source: MemorySource,
    embedder: Embedder | None = None,
    embed_again: bool = False,
) -> MemoryImportReport:
    if embed_again and not embedder:
        raise UsageError("embed_again needs a model. Open this store with an index.")
    report = MemoryImportReport()
    for page in source:
        writes = []
        for memory in page:
            if 0 < memory.dates.expires <= model.now():
                continue
            report.memories += 1
            try:
                writes.append(_write(memory, repository.max_value_size, embedder, embed_again))
            except (UsageError, InvalidNamespaceError) as error:
                report.problems.append(f"{memory.key!r} in {memory.namespace!r}: {error}")
        if embedder:
            # The commit would skip these too, but only after the model had been paid for them.
            writes = [w for w in writes if not (w.texts and repository.has(w))]
            embedder.embed(writes)
        report.new += repository.write(writes)
    return report


def _write(
    memory: SourceMemory, max_value_size: int, embedder: Embedder | None, embed_again: bool
) -> MemoryWrite:
    if memory.value is None:
        raise UsageError("It has no value.")
    given = memory.vectors
    if given and embedder and (embed_again or len(given[0]) != embedder.dims):
        given = None
    index: list[str] | None = None if given is None else []
    op = PutOp(memory.namespace, memory.key, memory.value, index, memory.ttl_minutes)
    write = requests.write(op, embedder, max_value_size)
    write.dates = memory.dates
    write.vectors = [vectors.pack(numbers, len(numbers)) for numbers in given or ()]
    return write
