"""Copying a thread into another database exactly: its items and values go as the bytes they are.

A copy that is made again must neither lose what has happened at the target, nor read a thread that
has not changed. So a header has a *fingerprint*, which any change by the application alters, and a
copy notes the one that it was made with. A thread is replaced only by a later state of itself.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import NamedTuple

from langgraph_aerospike.checkpoints import catalog, items, owners
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.items import END, SUBGRAPHS
from langgraph_aerospike.checkpoints.steps import steps_in
from langgraph_aerospike.errors import ConflictError, NotFoundError, UnreadableError, UsageError
from langgraph_aerospike.storage import garbage, leases
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.directory import Directory
from langgraph_aerospike.storage.format import HALF_DELETED, Header, Value, encode
from langgraph_aerospike.storage.problems import Problems
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction
from langgraph_aerospike.storage.usage import PartsInUse

_MARKS = ("created", "updated", "count", "latest", "asked", "run", "metadata", "pinned")
"""The header's fields that make its fingerprint."""

_COPIED = (*_MARKS, "ttl", "forked_from", "questions", "redactions", "edited")


def check_keys(target: Database) -> None:
    """Refuse to put encrypted threads among others that their keys could not list with them."""
    try:
        Directory(target, Problems())
    except UnreadableError as error:
        raise UsageError(
            "The source has encrypted threads, and the target has threads without its keys. "
            "Nothing was moved. Give the target encryption_keys, or choose an empty one."
        ) from error


def deleted_at(thread: Snapshot) -> float:
    """Return when the id's deleted history was last written, or zero if it has history again."""
    return 0 if thread.header.count else thread.deleted_at


class Cloner(NamedTuple):
    """Copies threads into one target."""

    codec: Codec
    """The target's."""
    include_deleted: bool
    dry_run: bool

    def clone(
        self, source: Snapshot, target: Database, thread_id: str, ttl: int | None
    ) -> int | None:
        """Bring the target's thread to the source's state, in one commit.

        Return how many checkpoints are new there, or `None` if it is left out as deleted.
        """
        if not catalog.is_listed(source.header):
            if not self.dry_run:
                # It may have gone during its upload, which would stay as garbage in the target.
                garbage.delete(target, thread_id, _is_only_a_name)
            raise NotFoundError("The source has no such thread.")
        added: int | None = 0
        replaces = False

        def decide(there: Snapshot) -> bool:
            nonlocal added
            if _fingerprint(there.header) == _fingerprint(source.header):
                # This also ends the retry of a commit that landed, and whose answer was lost.
                return False
            if not self.include_deleted and _was_deleted(there, source.header):
                added = None
                return False
            missing = _checkpoints(source) - _checkpoints(there)
            if not _is_superseded(there.header, source.header):
                if missing or there.header.updated < source.header.updated:
                    raise ConflictError(
                        "The target has other history under this id, or has changed the thread "
                        "too. It was left as it is. To bring this one, delete it there and name it."
                    )
                return False
            if there.header.metadata and there.header.created != source.header.created:
                owners.check(there, self.codec, catalog.metadata_of(source, self.codec))
            added = len(missing)
            return True

        def build(txn: Transaction) -> None:
            nonlocal replaces
            if decide(txn.base):
                replaces = txn.base.alive
                self._overwrite(txn, source, thread_id, ttl)

        if self.dry_run:
            target.read(thread_id, decide)
        else:
            target.update(thread_id, build)
        if replaces:
            # Afterwards, because renewing a lease goes by the pin that is stored.
            target.update(thread_id, _claiming(ttl))
            garbage.collect(target, thread_id)
        return added

    def _overwrite(
        self, txn: Transaction, source: Snapshot, thread_id: str, ttl: int | None
    ) -> None:
        there = txn.base
        if not there.alive:
            txn.create(thread_id)
        _stage(txn, source, _in_use(there))
        is_another_thread = there.header.created != source.header.created
        if is_another_thread and (fixed := catalog.fixed_metadata(there, self.codec)):
            catalog.fix_metadata(txn, self.codec, source, fixed)
        if not there.alive:
            leases.claim(txn, ttl)


def _was_deleted(there: Snapshot, source: Header) -> bool:
    """A thread that began after the deletion is another one, and so was not deleted."""
    return there.header.created != source.created and 0 < deleted_at(there) >= source.created


def _is_only_a_name(thread: Snapshot) -> bool:
    header = thread.header
    return not (header.metadata or header.pinned or thread.tree.log or thread.tree.root)


def _is_superseded(there: Header, source: Header) -> bool:
    """Whether replacing the target's thread loses nothing that was done there."""
    if there.created != source.created:
        # It is another thread under the same id, and may have only a title so far.
        return not there.count
    is_untouched_copy = there.copied == _fingerprint(there) and there.updated <= source.updated
    is_the_original = source.copied == _fingerprint(there)
    return is_untouched_copy or is_the_original or not catalog.is_listed(there)


def _fingerprint(header: Header) -> int:
    marks = [getattr(header, name) for name in _MARKS]
    # Left out at zero, as in the fingerprints that format 2 stored.
    marks += filter(None, [header.redactions])
    return int.from_bytes(sha256(encode(marks)).digest()[:8])


def _checkpoints(thread: Snapshot) -> set[bytes]:
    return {step.key for step in steps_in(thread, SUBGRAPHS, END) if step.live}


def _in_use(thread: Snapshot) -> set[bytes]:
    in_use = PartsInUse(items.references)
    in_use.add(thread)
    return in_use.names


def _stage(txn: Transaction, source: Snapshot, stored_there: set[bytes]) -> None:
    header = txn.header
    if header.redactions < source.header.redactions:
        txn.change_data_key()
    for name in _COPIED:
        setattr(header, name, getattr(source.header, name))
    header.truncated |= source.header.truncated
    header.copied = _fingerprint(source.header)
    txn.tags = [tag for tag in source.tags if tag != HALF_DELETED]
    txn.replaces_all, txn.runs = True, {header.run} - {b""}
    chunked: list[Value] = [header.metadata] if header.metadata else []
    for key, item in reversed(list(source.scan(b"", END))):
        txn.put(key, item)
        values, runs = items.references(item)
        chunked += [value for value in values if value.chunks]
        txn.runs |= runs
    # The commit fetches and uploads these a batch at a time.
    txn.borrow(source.parts, chunked, stored_there)


def _claiming(ttl: int | None) -> Callable[[Transaction], None]:
    return lambda txn: leases.claim(txn, ttl) if txn.base.alive else None
