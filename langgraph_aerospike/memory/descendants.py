"""Knowing, without a query, that no namespace lies below another.

Most searches name one whole namespace, and asking the index what lies below it would take most of
their time. So a process that has found nothing there remembers it, for as long as the namespace's
header lacks the mark `has_below`. Two orders make that safe:

- A new namespace is first stored empty, so that the index has it. Then it marks those above it
  that exist, and only then gets its first memory.
- A search remembers the index's answer only if it had read its namespace before it asked.

If that query missed the new namespace, the searched one existed before the new one looked, and so
is marked before there is any memory to miss.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from itertools import accumulate

from langgraph_aerospike.memory import directory, items
from langgraph_aerospike.memory.model import Labels
from langgraph_aerospike.storage import DamagedError, Database, Header, Transaction

# Asking again now and then limits the harm if a failing cluster loses a mark.
_TRUSTED_SECONDS = 300
_MOST_GUESSES = 4


def announce(database: Database, name: str, first_write: Transaction) -> int:
    """Prepare a namespace for a staged write. Return the incarnation that is ready, or zero."""
    labels, seen, ttl = items.labels_of(name), first_write.base, first_write.header.ttl

    if seen.is_half_deleted and not seen.alive:
        # Taking the tag off later would write the indexed bin, and a search could miss it then.
        database.garbage.finish_deleting(name)
        return 0

    def create(txn: Transaction) -> int:
        # The TTL suits only the record that it was chosen for.
        if not txn.base.alive and txn.base.revision == seen.revision:
            txn.create(name)
            txn.summarize(tags=directory.tags_of(labels), ttl=ttl)
            txn.live_for(ttl)
        return txn.header.incarnation

    incarnation = seen.header.incarnation or database.update(name, create, guess=seen)
    above = list(accumulate(labels[:-1], lambda *words: items.name_of_map(words)))
    for other, exists in zip(above, database.have_records(above), strict=True):
        if exists:
            # A search of a damaged namespace raises, so it needs no mark.
            with suppress(DamagedError):
                database.update(other, _note_one_below)
    return incarnation


def is_known_alone(database: Database, header: Header) -> bool:
    """Whether no namespace lies below one with this header, without asking."""
    return _is_unmarked(header) and time.monotonic() < (database.cache.get(_note_key(header)) or 0)


def note_alone(database: Database, header: Header) -> None:
    """Remember that the index, asked after this header was read, had nothing below."""
    if _is_unmarked(header):
        database.cache.put(_note_key(header), time.monotonic() + _TRUSTED_SECONDS, 0)


def likely_below(database: Database, prefix: Labels) -> list[Labels]:
    """Guess, so that they are read while the index is asked. Each user's are mostly named alike."""
    return [prefix + ending for ending in database.cache.get(_endings_key(prefix)) or ()]


def note_below(database: Database, prefix: Labels, below: Collection[Labels]) -> None:
    endings = [labels[len(prefix) :] for labels in below] if len(below) <= _MOST_GUESSES else []
    database.cache.put(_endings_key(prefix), endings, len(repr(endings)))


def _endings_key(prefix: Labels) -> bytes:
    return b"endings" + len(prefix).to_bytes(4)


def _is_unmarked(header: Header) -> bool:
    # The namespace with no labels, whose name is empty, is never marked.
    return bool(header.name) and not items.totals_of(header).has_below


def _note_key(header: Header) -> bytes:
    return b"alone" + header.incarnation.to_bytes(8)


def _note_one_below(txn: Transaction) -> None:
    if txn.base.alive:
        totals = items.totals_of(txn.header)
        totals.has_below = True
        items.set_totals(txn, totals)
