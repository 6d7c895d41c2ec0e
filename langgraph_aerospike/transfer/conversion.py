"""Moving one thread a checkpoint at a time, between savers that store it differently.

A thread that the target lacks is built first, and published only if its newest checkpoints
came. One that the target has is caught up, if the target holds an earlier state of it.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.types import RESUME

from langgraph_aerospike.checkpoints import Address, Extras, NamespacedId, Saved, ThreadDates
from langgraph_aerospike.errors import (
    ConflictError,
    NotFoundError,
    RefusedError,
    UnavailableError,
    UnreadableError,
)
from langgraph_aerospike.transfer.sources.savers import OwnSource, Source
from langgraph_aerospike.transfer.targets import Target

_ROOT = ""
_TRIES = 3
_NO_THREAD = "The source has no such thread, or no checkpoint in it."


class Moved(NamedTuple):
    """What became of one thread."""

    new_checkpoints: int | None
    """`None` if the thread stayed behind."""
    problems: list[str]
    is_deleted: bool = False
    """Whether it was left out because the target has deleted it."""


DELETED = Moved(None, [], is_deleted=True)


def convert(source: Source, target: Target, thread_id: str, *, include_deleted: bool) -> Moved:
    """Raise `NotFoundError` if the source lacks the thread, also if it goes meanwhile."""
    extras = source.extras(thread_id) if isinstance(source, OwnSource) else None
    if not (offered := _offered(source, thread_id)):
        if extras and extras.fixed:
            return Moved(None, ["Left behind, because it has only what update_thread set."])
        raise NotFoundError(_NO_THREAD)
    if held := set(target.checkpoint_ids(thread_id)):
        moved = _catch_up(source, target, thread_id, offered, held)
    elif not include_deleted and _was_deleted(source, target, thread_id, offered[0]):
        return DELETED
    else:
        moved = _build(source, target, thread_id, offered)
    if moved.problems and not source.checkpoint_ids(thread_id):
        raise NotFoundError(_NO_THREAD)
    if extras and moved.new_checkpoints is not None:
        moved.problems.extend(_losses(extras, source, target))
    return moved


def _offered(source: Source, thread_id: str) -> list[NamespacedId]:
    # Ids sort by time, so this puts each parent before its children.
    return sorted(source.checkpoint_ids(thread_id))


def _was_deleted(source: Source, target: Target, thread_id: str, first: NamespacedId) -> bool:
    """A thread that began after the deletion is another one, and so was not deleted."""
    if not (deleted_at := target.deleted_at(thread_id)):
        return False
    try:
        began = _seconds(source.load(thread_id, *first).checkpoint.get("ts"))
    except (UnavailableError, RefusedError):
        raise
    except Exception as error:
        raise UnreadableError(
            f"A thread with this id was deleted here, and this one's date cannot be read "
            f"({type(error).__name__}). Name it to bring what can be read."
        ) from error
    return (began or 0) <= deleted_at


def _build(source: Source, target: Target, thread_id: str, offered: list[NamespacedId]) -> Moved:
    for _ in range(_TRIES):
        target.discard_unpublished(thread_id)
        try:
            build = _Pass(source, target, thread_id, held=set())
            for which in offered:
                build.bring(which)
            if build.failed and not build.failed.issubset(remaining := _offered(source, thread_id)):
                # The source was pruned or deleted under this pass.
                if offered := remaining:
                    continue
                break
            if not build.brought.issuperset(_newest_by_namespace(offered).items()):
                reason = "Left behind, because it would resume from an older state."
                return Moved(None, [*build.problems, reason])
            target.publish(thread_id, build.brought, build.dates())
            return Moved(len(build.brought), build.problems)
        except NotFoundError:
            # A sweep took it for what an interrupted import had left.
            continue
        finally:
            target.discard_unpublished(thread_id)
    return Moved(None, ["It kept being pruned or swept while it was built. Run this again."])


def _catch_up(
    source: Source,
    target: Target,
    thread_id: str,
    offered: list[NamespacedId],
    held: set[NamespacedId],
) -> Moved:
    newest_held = _newest_by_namespace(held)
    if (_ROOT, newest_held.get(_ROOT)) not in offered:
        if (_ROOT, _newest_by_namespace(offered).get(_ROOT)) in held:
            # It was moved before, and has gone on in the target.
            return Moved(0, [])
        raise ConflictError(
            "The target has other history under this id. It was left as it is. "
            "To bring this one, delete it there and name it."
        )
    update = _Pass(source, target, thread_id, held)
    for namespace, checkpoint_id in offered:
        # The newest that the target holds comes again, because it may have gained writes.
        if checkpoint_id >= newest_held.get(namespace, ""):
            update.bring((namespace, checkpoint_id))
    if (new := update.brought - held) and (dates := update.dates()):
        target.redate(thread_id, dates)
    return Moved(len(new), update.problems)


class _Pass:
    """One pass over some of a thread's checkpoints. One that fails is noted, and it goes on."""

    def __init__(
        self, source: Source, target: Target, thread_id: str, held: set[NamespacedId]
    ) -> None:
        self._source = source
        self._target = target
        self._thread_id = thread_id
        self._held = held
        self._times: list[float] = []
        self.failed: set[NamespacedId] = set()
        self.brought: set[NamespacedId] = set()
        self.problems: list[str] = []

    def bring(self, which: NamespacedId) -> None:
        try:
            self._bring(which)
        except (UnavailableError, RefusedError):
            raise
        except Exception as error:
            self.failed.add(which)
            self.problems.append(f"Checkpoint {which[1]}: {type(error).__name__}: {error}")

    def dates(self) -> ThreadDates | None:
        latest = _newest_by_namespace(self.brought).get(_ROOT, "")
        return ThreadDates(min(self._times), max(self._times), latest) if self._times else None

    def _bring(self, which: NamespacedId) -> None:
        saved = self._source.load(self._thread_id, *which)
        parent = which[0], saved.parent_id
        if parent in self.failed and saved.delta_channels():
            raise ConflictError("its DeltaChannels are rebuilt from one that was left behind")
        if which not in self._held and parent in self._held and parent not in self.brought:
            # A new branch can leave writes on the old checkpoint that it starts from, unless the
            # source has pruned that since.
            with suppress(NotFoundError):
                self._save(parent, self._source.load(self._thread_id, *parent))
        self._save(which, saved)

    def _save(self, which: NamespacedId, saved: Saved) -> None:
        at = Address(self._thread_id, *which)
        if which not in self._held or _progress(saved.writes) > _progress(self._target.writes(at)):
            self._target.save(at, saved, is_new=not self._held)
        self.brought.add(which)
        if seconds := _seconds(saved.checkpoint.get("ts")):
            self._times.append(seconds)


def _newest_by_namespace(ids: Iterable[NamespacedId]) -> dict[str, str]:
    # Of the pairs that share a key, a dict keeps the last.
    return dict(sorted(ids))


def _progress(writes: Sequence[tuple[str, str, str, Any]]) -> int:
    """Measure how far a step has got, so that a second run never takes an answer back."""
    return sum(
        len(value) if channel == RESUME and isinstance(value, list) else 1
        for _, _, channel, value in writes
    )


def _seconds(timestamp: Any) -> float | None:
    """LangGraph's timestamps are in UTC. A checkpoint that was put by hand may have none."""
    try:
        moment = datetime.fromisoformat(timestamp)
    except (TypeError, ValueError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _losses(extras: Extras, source: Source, target: Target) -> list[str]:
    has_serde = isinstance(source.serde, EncryptedSerializer)
    exposure = target.exposure(has_keys=extras.is_encrypted, has_serde=has_serde)
    losses = {
        f"What update_thread set did not go along: {', '.join(extras.fixed)}.": extras.fixed,
        "Its pin did not go along.": extras.is_pinned,
        "It is no longer marked as a fork.": extras.is_fork,
        exposure or "": exposure,
        "The target lists pruned checkpoints that its DeltaChannels are rebuilt through. They lack "
        "the rest of the state, so start no run from them.": extras.stubs,
    }
    return [loss for loss, applies in losses.items() if applies]
