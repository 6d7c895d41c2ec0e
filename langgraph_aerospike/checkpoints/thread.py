"""One thread, and all that can be done to it."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from langgraph.checkpoint.base import CheckpointTuple
from msgspec import Struct

from langgraph_aerospike.checkpoints import replica
from langgraph_aerospike.checkpoints.contents import Batch, Contents, linked
from langgraph_aerospike.checkpoints.items import ROOT, checkpoint_key, key_range, space_of, step_at
from langgraph_aerospike.checkpoints.merge import stage_merge
from langgraph_aerospike.checkpoints.model import (
    STAGING,
    CheckpointQuery,
    Expiry,
    ForkOrigin,
    NewCheckpoint,
    NewWrites,
    Selection,
    ThreadDates,
    ThreadQuery,
)
from langgraph_aerospike.checkpoints.progress.guarded import (
    Admission,
    GuardedRun,
    JournalChanges,
    RiddenSave,
    Rider,
)
from langgraph_aerospike.checkpoints.progress.journal import Entries
from langgraph_aerospike.checkpoints.progress.run import (
    GraphRun,
    count_save,
    require_not_promoted,
    wait_out_small_skew,
)
from langgraph_aerospike.checkpoints.progress.standing import Standing
from langgraph_aerospike.checkpoints.progress.status import present_status
from langgraph_aerospike.checkpoints.reader import ThreadReader
from langgraph_aerospike.checkpoints.redaction import Redactor
from langgraph_aerospike.checkpoints.rewrite import Rewrite
from langgraph_aerospike.checkpoints.save import CheckpointSave, Save, SaveOfMany, WritesSave
from langgraph_aerospike.checkpoints.search import Found, ThreadSearch
from langgraph_aerospike.checkpoints.summary import Summary, is_listed
from langgraph_aerospike.checkpoints.values.censor import Censor, UnsafeRedactionError
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.errors import ConflictError, NotFoundError, UsageError
from langgraph_aerospike.reports import CleanupReport, Redaction, ThreadInfo
from langgraph_aerospike.storage import (
    Claim,
    CommitQueue,
    DamagedError,
    Database,
    Locks,
    Snapshot,
    Transaction,
    to_bytes,
    to_text,
)

T = TypeVar("T")

# Callers often stop after a few checkpoints, so the first batch is small.
_FIRST_BATCH = 16
_LARGEST_BATCH = 512


class Writers(NamedTuple):
    """What the writers in this process share, whatever their serde."""

    queue: CommitQueue[Save]
    locks: Locks
    last_runs: WeakValueDictionary[str, GraphRun]
    """By thread, the run that saved last, unless it is long over."""


class Thread(Struct, frozen=True):
    """A thread's id, with all that it takes to read and change it. It need not exist."""

    id: str
    _database: Database
    _codec: Codec
    _writers: Writers
    _expiry: Expiry

    # Reading

    def read(self, look: Callable[[Contents], T]) -> T:
        """Call `look` on the thread as it is now. This extends no TTL."""
        return self._database.read(self.id, lambda now: look(Contents(self.id, now, self._codec)))

    def load(self, namespace: str, checkpoint_id: str, *, or_stub: bool) -> CheckpointTuple | None:
        return self._load(namespace, checkpoint_id, or_stub=or_stub)[0]

    def load_for_run(
        self, namespace: str, checkpoint_id: str, caller: GraphRun | None, *, runs_steps: bool
    ) -> tuple[CheckpointTuple | None, GraphRun]:
        """Also return the run that its saves must name: a new one, or that of its calling graph."""
        if type(caller) is GuardedRun and caller.is_on(self._database.key_of(self.id)):
            just_read, caller.just_locked = caller.just_locked, None
            found, _ = self._load(namespace, checkpoint_id, or_stub=False, just_read=just_read)
            return found and caller.companion.on_load(found), caller
        claim = self._writers.locks.holder(self.id)
        found, snapshot = self._load(namespace, checkpoint_id, or_stub=False)
        if caller and caller.is_on(snapshot.key):
            return found, caller
        if runs_steps:
            require_not_promoted(self.id, snapshot.header)
        return found, GraphRun(
            self.id,
            snapshot,
            claim,
            is_at_head=not (checkpoint_id or namespace),
            runs_steps=runs_steps,
        )

    def batches(self, query: CheckpointQuery) -> Iterator[list[CheckpointTuple]]:
        """Stream the checkpoints that match, with nothing held between batches but the last key."""
        left = float("inf") if query.limit is None else query.limit
        size = _FIRST_BATCH if query.limit is None else _LARGEST_BATCH

        def look(keys: tuple[bytes, bytes], contents: Contents) -> Batch:
            if query.thread_id:
                self._extend(contents.snapshot)
            return contents.batch(keys, int(min(size, left)), query.metadata)

        for space in self._spaces(query.namespace) if left > 0 else ():
            low, high = key_range(space, query.checkpoint_id, query.before)
            while low < high:
                batch = self.read(partial(look, (low, high)))
                left -= len(batch.tuples)
                if batch.tuples:
                    yield batch.tuples
                if left <= 0:
                    return
                high = batch.resume_below or low
                size = min(4 * size, _LARGEST_BATCH)

    def reader(self) -> ThreadReader:
        snapshot = self._database.snapshot(self.id)
        self._extend(snapshot)
        return ThreadReader(self._database, Contents(self.id, snapshot, self._codec))

    def info(self) -> ThreadInfo | None:
        def look(contents: Contents) -> Found | None:
            now = contents.snapshot
            if not is_listed(now.header):
                return None
            return Found(now.header, now.expires, now.lock, contents.metadata().visible)

        found = self.read(look)
        return found and ThreadSearch(self._database, self._codec).describe(found)

    def deleted_at(self) -> float:
        """If the id's history was deleted, return the time of its last write, and else zero."""
        return self._database.read(self.id, replica.deleted_at)

    def forks(self) -> list[str]:
        """Return the ids of the thread's forks, and of theirs."""
        children, search = defaultdict(list), ThreadSearch(self._database, self._codec)
        for fork in search.all_candidates(ThreadQuery(only_forks=True)):
            children[to_text(fork.header.parent)].append(to_text(fork.header.name))
        search.problems.log_any("The call named the forks that it could read")
        family = [self.id]
        for member in family:
            family += children.pop(member, ())
        return sorted({*family} - {self.id})

    # Saving

    def save(self, new: NewCheckpoint | NewWrites) -> Save:
        """Queue a save, which can be waited for. This does no I/O, and serializes nothing."""
        if type(run := new.run) is GuardedRun:
            return run.companion.on_save(new, lambda rider: self.send(run, rider, new))
        return self._submit(self._save_of(new), run)

    def send(
        self, run: GuardedRun, rider: Rider, carrier: NewCheckpoint | NewWrites | None = None
    ) -> Save:
        """Queue a guarded run's rider, in one commit with the save that carries it, or alone."""
        save: Save | None = self._save_of(carrier) if carrier else None
        if save is None or rider.journal or rider.ending:
            save = RiddenSave(run, self._codec, rider, save)
        return self._submit(save, run)

    def save_together(self, news: Sequence[NewCheckpoint | NewWrites]) -> None:
        """Make some saves in one commit, in order, and wait for it."""
        self._writers.queue.submit(self.id, save := SaveOfMany([*map(self._save_of, news)]))
        save.wait()

    def last_run(self) -> GraphRun | None:
        return self._writers.last_runs.get(self.id)

    def claim(self) -> Claim:
        """Return a claim on the thread's lock, which has not tried to take it yet."""
        return self._writers.locks.claim(self.id)

    # Guarded runs

    def standing(self, look: Callable[[Standing], T]) -> T:
        """Call `look` on the thread as it is now. This extends no TTL."""
        return self._database.read(self.id, lambda now: look(self._standing(now)))

    def begin(
        self,
        claim: Claim,
        owner: str,
        admit: Callable[[Standing, Contents], Admission],
        *,
        joins_line: bool,
    ) -> GuardedRun | None:
        """Try once to take the lock for a run, in one commit with what `admit` decides."""
        runs: list[GuardedRun] = []

        def also(txn: Transaction) -> None:
            base = txn.base
            if runs and claim.holds(base):
                # The answer to the last attempt was lost.
                runs[-1].just_locked = base
                return
            require_not_promoted(self.id, base.header)
            # Its lock has run out, or this one could not be taken.
            status = "cut_off" if base.header.status == "running" else base.header.status
            admission = admit(
                Standing(base, self._codec, status), Contents(self.id, base, self._codec)
            )
            runs.append(run := GuardedRun(self.id, base, claim, owner))
            run.note, run.just_locked = admission.note, txn.view
            if admission.resumes:
                Entries.of(self._codec, admission.journal).stage(txn)
                txn.summarize(updated=time.time())
                count_save(txn, run)
                run.mark_as_running(txn)

        return runs[-1] if claim.try_to_take(joins_line=joins_line, also=also) else None

    def settle(self, decide: Callable[[Standing], JournalChanges]) -> None:
        """Change the journal of a thread that no run holds, and leave it for recovery."""

        def build(txn: Transaction) -> None:
            self._require(txn.base)
            Entries.of(self._codec, decide(self._standing(txn.base))).stage(txn)
            txn.summarize(updated=time.time())
            count_save(txn, None)
            is_settled = not txn.header.open_steps
            Summary.set_status(txn, "cut_off" if is_settled else txn.header.status)

        self._database.update(self.id, build)

    # Changing it without using it, which leaves its time of last write as it is

    def update_metadata(self, changes: Mapping[str, Any]) -> None:
        for key, value in changes.items():
            try:
                self._codec.dump({key: value}, "metadata")
            except TypeError as error:
                raise UsageError(
                    f"The serde cannot store the metadata {key!r}: {error}. "
                    "Use text, numbers, lists and dicts."
                ) from error

        def build(txn: Transaction) -> None:
            if not txn.base.alive:
                txn.create(self.id)
                txn.summarize(ttl=self._expiry.ttl)
                Summary.set_status(txn, "done")
                txn.live_for(self._expiry.ttl)
            Summary(txn, self._codec).fix_metadata(txn.base, changes)
            if txn.header.metadata != txn.base.header.metadata:
                txn.summarize(edited=time.time())

        self._database.update(self.id, build)

    def set_pinned(self, *, pinned: bool) -> None:
        def set_flag(txn: Transaction) -> None:
            self._require(txn.base)
            if txn.header.pinned != pinned:
                txn.summarize(pinned=pinned, edited=time.time())

        def set_expiry(txn: Transaction) -> None:
            set_flag(txn)
            txn.live_for(self._expiry.ttl or txn.header.ttl)

        # The flag is committed first, so that other writers do not renew the other way meanwhile.
        self._database.update(self.id, set_flag)
        self._database.update(self.id, set_expiry)

    def set_dates(self, dates: ThreadDates) -> None:
        self._database.update(self.id, lambda txn: Summary(txn, self._codec).set_dates(dates))

    def prune(self, keep_last: int, report: CleanupReport) -> None:
        def build(txn: Transaction) -> int:
            return Rewrite(txn.base, self._codec).prune(txn, keep_last, dry_run=report.dry_run)

        if removed := self._database.update(self.id, build):
            report.threads.append(self.id)
            report.checkpoints += removed
        if not report.dry_run:
            report.records += self._database.garbage.collect(self.id)

    def redact(self, censor: Censor, *, dry_run: bool) -> Redaction:
        redactions = 0

        def build(txn: Transaction) -> list[str]:
            nonlocal redactions
            self._require(txn.base)
            if dry_run:
                txn.discard()
            redactions = txn.header.redactions
            return Redactor(txn, self._codec, censor).stage()

        def has_landed(now: Snapshot) -> bool:
            again = Redactor(Transaction.begin(now), self._codec, censor)
            return now.header.redactions > redactions and not again.stage()

        try:
            censor.refuse_in_id(self.id, "the thread's id")
            # First, so that a failure here changes nothing.
            forks = self.forks()
            places = self._database.update(self.id, build, has_landed=has_landed)
        except UnsafeRedactionError as error:
            error.args = (
                f"Cannot redact: {error}. Nothing was changed. Deleting the thread works.",
            )
            raise
        if not dry_run:
            self._database.garbage.collect(self.id)
        return Redaction(places, forks, dry_run)

    def delete(self, report: CleanupReport | None = None) -> None:
        """Delete the thread, with what an interrupted import of it has left."""
        delete_map(self._database, self.id, report)
        if not (report and report.dry_run):
            freed = self._database.garbage.delete(STAGING + self.id, lambda _: True)
            if report:
                report.records += freed or 0

    # Copying

    def copy_to(
        self,
        target_id: str,
        only: Selection | None = None,
        *,
        origin: ForkOrigin | None = None,
        dates: ThreadDates | None = None,
    ) -> None:
        """Copy the thread, or a part of it, into a new one that shares no record with it."""

        def copy_from(source: Snapshot) -> None:
            rewrite = Rewrite(source, self._codec)
            kept = rewrite.chosen(only)
            if not (newest := next((step.key for step in kept if step.live), None)):
                raise NotFoundError(
                    f"Thread {self.id!r} does not exist, or has lost the checkpoints to copy. "
                    "threads() lists what is stored."
                )

            def build(txn: Transaction) -> None:
                # A fork is often made by a tool that does not know the application's ttl.
                create_or_touch(
                    txn,
                    target_id,
                    self._expiry.ttl or (None if only is None else source.header.ttl),
                )
                if txn.header.count:
                    raise ConflictError(
                        f"Thread {target_id!r} already has history. "
                        "Choose another id, or delete that thread first."
                    )
                txn.summarize(parent=source.header.name if origin else source.header.parent)
                if origin:
                    txn.summarize(forked_at=to_bytes(origin.checkpoint_id), origin_mark=origin.mark)
                rewrite.copy_into(txn, kept)
                if dates:
                    Summary(txn, self._codec).set_dates(dates)

            self._database.update(
                target_id,
                build,
                guess=self._database.cached(target_id),
                has_landed=lambda now: step_at(now, newest).live,
            )

        self._database.read(self.id, copy_from)

    # Rebased and promoted forks

    def note_fork(
        self, state: str | None = None, mark: int | None = None, notes: JournalChanges | None = None
    ) -> None:
        """Change what a fork says of its rebase. To a run on it, this is no step."""
        entries = Entries.of(self._codec, notes or {})

        def build(txn: Transaction) -> None:
            self._require(txn.base)
            require_not_promoted(self.id, header := txn.header)
            txn.summarize(fork_state=state or header.fork_state, edited=time.time())
            txn.summarize(origin_mark=mark or header.origin_mark)
            entries.stage(txn)

        self._database.update(self.id, build)

    def set_fork_state(self, state: str) -> None:
        def build(txn: Transaction) -> None:
            self._require(txn.base)
            txn.summarize(fork_state=state, edited=time.time())

        self._database.update(self.id, build)

    def merge(self, fork_id: str, check: Callable[[Standing], object]) -> None:
        """Make a fork's head this thread's, in one commit, unless `check` raises."""

        def merge_from(fork: Snapshot) -> None:
            def has_landed(now: Snapshot) -> bool:
                return now.has(checkpoint_key(ROOT, fork.header.latest))

            def build(txn: Transaction) -> None:
                self._require(txn.base)
                if not has_landed(txn.base):
                    check(self._standing(txn.base))
                    stage_merge(txn, fork, self._codec)

            self._database.update(self.id, build, has_landed=has_landed)

        self._database.read(fork_id, merge_from)

    def _standing(self, now: Snapshot) -> Standing:
        status = present_status(now.header, now.lock, self._database.engine.now)
        return Standing(now, self._codec, status)

    def _submit(self, save: Save, run: GraphRun | None) -> Save:
        self._writers.queue.submit(self.id, save)
        if run:
            if self._writers.last_runs.get(self.id) is not run:
                self._writers.last_runs[self.id] = run
            run.last_save = save
        return save

    def _save_of(self, new: NewCheckpoint | NewWrites) -> CheckpointSave | WritesSave:
        claim = None if new.run else self._writers.locks.holder(self.id)
        if isinstance(new, NewCheckpoint):
            return CheckpointSave(new, self._database, self._codec, claim)
        return WritesSave(new, self._database, self._codec, claim)

    def _load(
        self,
        namespace: str,
        checkpoint_id: str,
        *,
        or_stub: bool,
        just_read: Snapshot | None = None,
    ) -> tuple[CheckpointTuple | None, Snapshot]:
        def look(snapshot: Snapshot) -> tuple[CheckpointTuple | None, Snapshot]:
            self._extend(snapshot)
            contents = Contents(self.id, snapshot, self._codec)
            if whole := contents.checkpoint(namespace, checkpoint_id):
                return linked(whole), snapshot
            return contents.stub(namespace, checkpoint_id) if or_stub else None, snapshot

        found, snapshot = self._database.read(self.id, look, just_read=just_read)
        if found:
            wait_out_small_skew(found.checkpoint["id"])
        return found, snapshot

    def _spaces(self, namespace: str | None) -> Iterator[bytes]:
        yield ROOT if namespace is None else space_of(to_bytes(namespace))
        if namespace is None:
            yield from self.read(Contents.subgraph_spaces)

    def _extend(self, seen: Snapshot) -> None:
        """With `refresh_on_read`, let a thread that was just read live for at least its TTL."""
        if not (self._expiry.refresh_on_read and (ttl := self._expiry.ttl)):
            return

        def is_due(snapshot: Snapshot) -> bool:
            return snapshot.alive and snapshot.expires < int(time.time()) + ttl

        if is_due(seen):
            self._database.update(
                self.id, lambda txn: txn.live_for(ttl) if is_due(txn.base) else None
            )

    def _require(self, snapshot: Snapshot) -> None:
        if not snapshot.alive:
            raise NotFoundError(f"There is no thread {self.id!r}. threads() lists them.")


def create_or_touch(txn: Transaction, thread_id: str, ttl: int | None) -> None:
    """Begin a write that counts as use. It creates the thread, which then lives for `ttl`."""
    if not txn.base.alive:
        txn.create(thread_id)
    txn.summarize(ttl=ttl, updated=time.time())
    txn.live_for(ttl)


def delete_map(database: Database, ref: str | bytes, report: CleanupReport | None) -> None:
    """Delete a thread by its id or, if damage hides that, by the digest that errors name."""
    if report is None:
        database.garbage.delete(ref)
        return
    name = ref if isinstance(ref, str) else ref.hex()
    try:
        header = database.snapshot(ref).header
    except DamagedError:
        report.threads.append(name)
    else:
        report.threads += [name] if header.incarnation else []
        report.checkpoints += header.count
    if not report.dry_run:
        report.records += database.garbage.delete(ref) or 0
