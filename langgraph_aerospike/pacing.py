"""When a sync save goes ahead, and when its caller wakes. Only speed depends on this.

LangGraph saves a step's writes in one thread and, right behind them, its checkpoint in another.
So the first thread sleeps, and the second takes the writes along in its request.

With durability="sync" the run waits for the checkpoint alone, and waking the sleeper at once would
have it take the GIL from the run. It is woken during the next request instead. Otherwise the run
can get steps ahead of its checkpoints, and writes sleep for the next one that is due.
Every sleep also ends by itself.
"""

import threading
from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig

from langgraph_aerospike.storage.batching import Save
from langgraph_aerospike.storage.store import Turn

# Longer than a whole step whose node does nothing.
_LONGEST_SLEEP = 0.003
_MOST_KINDS = 1000
# LangGraph's own names: keys that only a run's config has, and the channels that start nodes.
_IN_A_RUN = "__pregel_runtime"
_DURABILITY = "__pregel_durability"
_TRIGGER = "branch:to:"


class Pacer:
    def __init__(self) -> None:
        self._followed: set[str] = set()
        """The kinds of writes that had their checkpoint right behind them last time. None comes
        behind an interrupt or an error, and that of a DeltaChannel waits for its writes."""

    def finish_writes(self, save: Save, config: RunnableConfig, kind: str) -> None:
        turn, step, settings = save.turn, save.at.checkpoint_id, config["configurable"]
        if _IN_A_RUN not in settings or turn.last_parent == step:
            _finish(save)
            return
        is_ahead = "" < turn.newest_unawaited < step and settings.get(_DURABILITY) != "sync"
        if is_ahead or (kind in self._followed and save.is_first):
            _sleep(save)
        if save.done:
            save.finish()
            return
        _finish(save)
        if turn.last_parent != step:
            self._followed.discard(kind)
            return
        if len(self._followed) >= _MOST_KINDS:
            self._followed.clear()
        self._followed.add(kind)

    def finish_checkpoint(
        self, save: Save, config: RunnableConfig, checkpoint: Mapping[str, Any]
    ) -> None:
        turn = save.turn
        turn.last_parent = save.at.checkpoint_id
        if config["configurable"].get(_DURABILITY) != "sync":
            turn.newest_unawaited = max(turn.newest_unawaited, str(checkpoint["id"]))
            _finish(save)
            return
        goes_on = _TRIGGER in "".join(checkpoint.get("updated_channels") or ())
        # A sleeper holds one of the run's threads, and there may be none to spare.
        _finish(save, let_sleep=goes_on and not config.get("max_concurrency"))


def _sleep(save: Save) -> None:
    gate = threading.Lock()
    gate.acquire()
    save.turn.sleepers[save] = gate
    try:
        if not save.done:
            gate.acquire(timeout=_LONGEST_SLEEP)
    finally:
        save.turn.sleepers.pop(save, None)


def _finish(save: Save, *, let_sleep: bool = False) -> None:
    _wake_the_saved(save.turn)
    save.finish()
    if not let_sleep:
        _wake_the_saved(save.turn)


def _wake_the_saved(turn: Turn) -> None:
    for save in turn.sleepers.copy():
        if save.done and (gate := turn.sleepers.pop(save, None)):
            gate.release()
