"""An exact copy of a thread in another database: its items and values go as the bytes they are.

A copy that is made again must neither lose what has happened at the target, nor read a thread that
has not changed. So a header has a *fingerprint*, which any change by the application alters, and a
copy notes as `copied` the one that it was made with. A thread is replaced only by a later state of
itself.
"""

from hashlib import sha256
from typing import NamedTuple

from langgraph_aerospike.checkpoints import items
from langgraph_aerospike.checkpoints.items import END, SUBGRAPHS, steps_in
from langgraph_aerospike.checkpoints.progress.status import UNDER_WAY, status_at_head
from langgraph_aerospike.checkpoints.summary import Summary, ThreadMetadata, is_listed
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.errors import ConflictError, NotFoundError
from langgraph_aerospike.storage import Database, Header, Snapshot, Transaction, Value, encode

_IN_FINGERPRINT = ("created", "updated", "count", "latest", "asked", "marker", "metadata", "pinned")
_OF_RUNS = ("owner", "run_note", "open_steps", "open_at", "failed_at")
_COPIED = (
    *_IN_FINGERPRINT,
    *_OF_RUNS,
    "fork_state",
    "forked_at",
    "origin_mark",
    "ttl",
    "tags",
    "parent",
    "questions",
    "redactions",
    "edited",
)


def deleted_at(snapshot: Snapshot) -> float:
    """Return when the id's deleted history was last written, or zero if it has history again."""
    return 0 if snapshot.header.count else snapshot.deleted_at


class Replica(NamedTuple):
    """One thread in the target, with the target's codec and TTL."""

    database: Database
    codec: Codec
    thread_id: str
    ttl: int | None

    def follow(self, source: Snapshot, *, include_deleted: bool, dry_run: bool) -> int | None:
        """Come to the source's state, in one commit.

        Return how many checkpoints are new here, or `None` if it is left out as deleted.
        """
        if not is_listed(source.header):
            if not dry_run:
                # It may have gone during its upload, which would stay as garbage in the target.
                self.database.garbage.delete(self.thread_id, _is_only_a_name)
            raise NotFoundError("The source has no such thread.")

        wanted = _fingerprint(source.header)

        def build(txn: Transaction) -> tuple[int | None, bool]:
            """Also return whether an earlier state is replaced."""
            here = txn.base
            if _fingerprint(here.header) == wanted:
                return 0, False
            if not include_deleted and _was_deleted(here, source.header):
                return None, False
            if (added := self._new_checkpoints(here, source)) is None:
                return 0, False
            if not dry_run:
                self._overwrite(txn, source)
            return added, here.alive and not dry_run

        added, replaces = self.database.update(
            self.thread_id, build, has_landed=lambda now: now.header.copied == wanted
        )
        if replaces:
            # Afterwards, because renewing a lease goes by the pin that is stored.
            self.database.update(self.thread_id, self._set_expiry)
            self.database.garbage.collect(self.thread_id)
        return added

    def _new_checkpoints(self, here: Snapshot, source: Snapshot) -> int | None:
        """Return how many would be added, or `None` if the thread here is ahead."""
        missing = _checkpoints(source) - _checkpoints(here)
        if not _is_superseded(here.header, source.header):
            if missing or here.header.updated < source.header.updated:
                raise ConflictError(
                    "The target has other history under this id, or has changed the thread too. "
                    "It was left as it is. To bring this one, delete it there and name it."
                )
            return None
        if here.header.metadata and here.header.created != source.header.created:
            own, arriving = (ThreadMetadata.of(s.header, self.codec, s) for s in (here, source))
            own.check_owner(self.thread_id, arriving.visible)
        return len(missing)

    def _overwrite(self, txn: Transaction, source: Snapshot) -> None:
        here, header = txn.base, txn.header
        if not here.alive:
            txn.create(self.thread_id)
        if header.redactions < source.header.redactions:
            txn.change_data_key()
        txn.summarize(
            **{name: getattr(source.header, name) for name in _COPIED},
            truncated=header.truncated or source.header.truncated,
            copied=_fingerprint(source.header),
        )
        txn.replace_all()
        txn.mark({header.marker} - {b""})
        chunked: list[Value] = [header.metadata] if header.metadata else []
        for key, item in reversed(list(source.scan(b"", END))):
            txn.put(key, item)
            values, runs = items.references(item)
            chunked += [value for value in values if value.chunks]
            txn.mark(runs)
        txn.borrow(source, chunked, items.references)
        if here.header.created != source.header.created:
            Summary(txn, self.codec).take_over_metadata(source)
        # A run that was under way went on after the copy was made, so the copy is not to resume it.
        status = source.header.status if source.header.status not in UNDER_WAY else ""
        Summary.set_status(txn, status or status_at_head(source, self.codec))
        if not here.alive:
            txn.live_for(self.ttl)

    def _set_expiry(self, txn: Transaction) -> None:
        if txn.base.alive:
            txn.live_for(self.ttl)


def _was_deleted(here: Snapshot, source: Header) -> bool:
    """A thread that began after the deletion is another one, and so was not deleted."""
    return here.header.created != source.created and 0 < deleted_at(here) >= source.created


def _is_only_a_name(here: Snapshot) -> bool:
    return not (here.header.metadata or here.header.pinned or here.has_items)


def _is_superseded(here: Header, source: Header) -> bool:
    """Whether replacing the target's thread loses nothing that was done there."""
    if here.created != source.created:
        # It is another thread under the same id, and may have only a title so far.
        return not here.count
    is_untouched_copy = here.copied == _fingerprint(here) and here.updated <= source.updated
    is_the_original = source.copied == _fingerprint(here)
    return is_untouched_copy or is_the_original or not is_listed(here)


def _fingerprint(header: Header) -> int:
    fields = [getattr(header, name) for name in _IN_FINGERPRINT]
    # Left out at zero, as in the fingerprints that format 2 stored.
    fields += filter(None, [header.redactions, header.fork_state])
    return int.from_bytes(sha256(encode(fields)).digest()[:8])


def _checkpoints(snapshot: Snapshot) -> set[bytes]:
    return {step.key for step in steps_in(snapshot, SUBGRAPHS, END) if step.live}
