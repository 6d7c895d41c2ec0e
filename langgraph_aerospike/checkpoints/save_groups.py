"""Which saves share a commit.

A graph saves a step's writes and, a moment later, the step's checkpoint. A group that has only
writes therefore waits briefly for the checkpoint, and a step costs one request. Only speed depends
on that wait.
"""

import time
from collections.abc import Sequence

from langgraph_aerospike.checkpoints.save import Save
from langgraph_aerospike.storage import LARGEST_GROUP, Groups

# Longer than a whole step whose node does nothing.
_LONGEST_WAIT = 0.003
_MOST_KINDS = 1000


class SaveGroups(Groups[Save]):
    """Takes one thread's saves in groups, and learns which writes a checkpoint follows.

    Args:
        unfollowed: The kinds of writes that waited in vain, on any thread. A DeltaChannel's always
            do, because their checkpoint is held back until they are stored.
    """

    def __init__(self, unfollowed: set[str]) -> None:
        super().__init__()
        self._unfollowed = unfollowed
        self._previous: list[Save] = []
        self._last_checkpoint: Save | None = None
        self._deadline = 0.0

    def take(self) -> list[Save]:
        self._deadline = time.monotonic() + _LONGEST_WAIT
        self._learn(group := super().take())
        return group

    def patience(self, group: Sequence[Save]) -> float:
        return self._deadline - time.monotonic() if all(map(self._expects_checkpoint, group)) else 0

    def _expects_checkpoint(self, save: Save) -> bool:
        last = self._last_checkpoint
        if not save.kind or (last and last.base_id == save.base_id):
            return False
        # A run that is ahead of its saves has not even sent the checkpoint that it wrote at.
        is_ahead = last is not None and save.base_id > last.checkpoint_id
        return is_ahead or save.kind not in self._unfollowed

    def _learn(self, group: list[Save]) -> None:
        if len(group) < LARGEST_GROUP and all(map(self._expects_checkpoint, group)):
            if len(self._unfollowed) > _MOST_KINDS:
                self._unfollowed.clear()
            self._unfollowed.update(save.kind for save in group)
        for checkpoint in (save for save in group if save.checkpoint_id):
            self._last_checkpoint = checkpoint
            for save in self._previous + group:
                if save.base_id == checkpoint.base_id and checkpoint.queued_at < save.ended_at:
                    self._unfollowed.discard(save.kind)
        self._previous = group
