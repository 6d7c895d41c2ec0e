"""Making a fork the live conversation. `checkpoints/merge.py` has the commit that does it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from langgraph.checkpoint.base import copy_checkpoint
from langgraph.store.base import GetOp

from langgraph_aerospike import arguments, compat
from langgraph_aerospike.checkpoints import CARRIED_FROM, Address, NewCheckpoint, Outline, Standing
from langgraph_aerospike.errors import (
    ConflictError,
    InDoubtError,
    NotFoundError,
    ThreadBusyError,
    UsageError,
)
from langgraph_aerospike.overlay import HeldWrite
from langgraph_aerospike.reports import PromotionReport
from langgraph_aerospike.runs import writes_held_in
from langgraph_aerospike.runtime import Plan, Wait
from langgraph_aerospike.timetravel.fork.checkout import checkout, rewound_subgraphs
from langgraph_aerospike.timetravel.frames import Frames, is_rebuilt
from langgraph_aerospike.timetravel.histories import Histories
from langgraph_aerospike.timetravel.tree import ThreadTree


class Promotion:
    """One call of `promote`. If it is cut off, another call finishes it."""

    def __init__(self, histories: Histories, fork: Any, *, drops_turns: bool = False) -> None:
        self._histories, self._drops_turns = histories, drops_turns
        self._saver, self._threads = histories.opened()
        named = fork["configurable"]["thread_id"] if isinstance(fork, dict) else fork
        self._fork_id = arguments.required_id("The fork", getattr(named, "thread_id", named))

    def run(self) -> Plan[PromotionReport]:
        old_head, writes = yield Wait.blocking(self._merge)
        report = PromotionReport(self._origin_id, old_head, [], [])
        for write in writes:
            is_written = yield from self._written(write)
            (report.memories_written if is_written else report.memories_skipped).append(
                write.op[:2]
            )
        return report

    def _merge(self) -> tuple[str, list[HeldWrite]]:
        info, fork = self._histories.existing(self._fork_id), self._threads[self._fork_id]
        if not info.forked_from:
            raise UsageError(f"Thread {self._fork_id!r} is no fork. Name what rebase has made.")
        self._origin_id, origin = info.forked_from, self._threads[info.forked_from]
        theirs = ThreadTree(origin)
        if not (old_head := theirs.head()):
            raise NotFoundError(f"The fork's original, {origin.id!r}, has expired or was deleted.")
        writes = writes_held_in(fork.standing(Standing.fork_notes))
        if writes and self._histories.graph.store is None:
            raise UsageError(
                "The fork has written memories. Promote it with a graph that has its store."
            )
        mark = fork.standing(lambda now: now.origin_mark)
        check = partial(self._require_unchanged, mark)
        own = ThreadTree(fork)
        own_head = own.head()
        assert own_head is not None
        if info.fork_state == "promoted" and theirs.get("", own_head.id):
            earlier = (c for c in theirs.within("", own_head.id) if not own.get("", c.id))
            return theirs.ref(next(earlier, old_head)), writes
        origin.standing(check)
        if info.fork_state != "held" and not self._drops_turns:
            self._require_every_turn([*theirs.lineage(old_head)], [*own.lineage(own_head)])
        with self._saver.lock(fork.id, wait=0), self._saver.lock(origin.id, wait=0):
            state = fork.standing(self._state_if_ready)
            if state != "promoted":
                self._make_independent(theirs, old_head.id)
                fork.set_fork_state("promoted")
            try:
                origin.merge(fork.id, check)
            except (ConflictError, NotFoundError):
                fork.set_fork_state("ready" if state == "promoted" else state)
                raise
        return theirs.ref(old_head), writes

    def _state_if_ready(self, fork: Standing) -> str:
        if fork.fork_state == "held" or fork.doubts():
            raise ConflictError(
                f"The fork {self._fork_id!r} still has a step that is held or in doubt. Nothing "
                "was changed. Allow or settle it, and repeat the rebase until nothing is held."
            )
        return fork.fork_state

    def _require_every_turn(self, theirs: list[Outline], own: list[Outline]) -> None:
        """Refuse a fork that lacks later turns. Its agent could repeat their effects."""
        carried = {one.metadata.get(CARRIED_FROM) for one in own}
        inputs = [
            {c.id for c in line if c.metadata.get("source") == "input"} for line in (theirs, own)
        ]
        # A rebase that has come to the last turn has left out only what it had to.
        is_carried = max(inputs[0], default=None) in carried - {None}
        if not is_carried and (lacking := len(inputs[0]) - len(inputs[1])) > 0:
            raise ConflictError(
                f"The fork {self._fork_id!r} lacks {lacking} later turn(s) of "
                f"{self._origin_id!r}, and with them the record of what they did. Nothing was "
                "changed. Carry them over with rebase, or pass drop_turns=True or --drop-turns."
            )

    def _require_unchanged(self, mark: int, origin: Standing) -> None:
        if origin.status == "running":
            raise ThreadBusyError(f"Thread {self._origin_id!r} is running. Nothing was changed.")
        if origin.doubts():
            raise InDoubtError(f"Thread {self._origin_id!r} has a step in doubt. Settle it first.")
        if origin.mark != mark:
            raise ConflictError(
                f"Thread {self._origin_id!r} has gone on since {self._fork_id!r} was made of it. "
                "Nothing was changed. Rebase again, which picks up the new turns, and then promote."
            )

    def _make_independent(self, theirs: ThreadTree, their_head: str) -> None:
        """Make the fork's checkpoints read the same in the original, and be the newest there."""
        frames = self._frames()
        head = frames.tree.head()
        assert head is not None
        newest = {c.namespace: c.id for c in reversed(frames.tree.in_subgraphs)}
        behind = {c.namespace for c in theirs.in_subgraphs if c.id > newest.get(c.namespace, "")}
        news = [
            *self._first_own(frames, theirs),
            *rewound_subgraphs(self._saver, frames, head, behind),
        ]
        if news:
            self._threads[self._fork_id].save_together(news)
        if head.id <= their_head:
            checkout(self._saver, self._frames(), head, always=True)

    def _first_own(self, frames: Frames, theirs: ThreadTree) -> Iterator[NewCheckpoint]:
        """In the original, the writes at the checkpoint where they part are the old branch's."""
        known = {checkpoint[:2] for checkpoint in theirs.checkpoints}
        for own in frames.tree.checkpoints:
            if own[:2] in known or (own.namespace, own.parent) not in known:
                continue
            old, new = next(frames.steps([own]))
            checkpoint, graph = copy_checkpoint(new.saved.checkpoint), frames.graph_of(own)
            rebuilt = [
                name
                for name in new.channels.keys() - new.stored.keys()
                if is_rebuilt(graph.channels[name], name, checkpoint)
            ]
            values = checkpoint["channel_values"]
            for name in rebuilt:
                is_delta = compat.is_delta_channel(graph.channels[name])
                values[name] = (
                    compat.DeltaSnapshot(new.channels[name]) if is_delta else new.channels[name]
                )
            metadata = {
                **own.metadata,
                **({"source": "update"} if old and new.follows(old) else {}),
            }
            if rebuilt or metadata != own.metadata:
                versions = {name: checkpoint["channel_versions"][name] for name in rebuilt}
                at = Address(self._fork_id, own.namespace, own.parent)
                yield NewCheckpoint(at, own.id, checkpoint, metadata, versions, is_imported=True)

    def _written(self, write: HeldWrite) -> Plan[bool]:
        store, op = self._histories.graph.store, write.op
        (real,) = yield Wait.either(store.batch, store.abatch, [GetOp(*op[:2], refresh_ttl=False)])
        if real and real.updated_at.timestamp() > write.time:
            return bool(real.value == op.value)
        yield Wait.either(store.batch, store.abatch, [op])
        return True

    def _frames(self) -> Frames:
        return Frames(ThreadTree(self._threads[self._fork_id]), self._histories.graph)
