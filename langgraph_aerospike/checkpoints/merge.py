"""Making a fork's branch the head of the thread that it came from.

A fork keeps its ancestors' ids, so its branch is just the checkpoints that the original lacks. Its
header names the checkpoint that it was `forked_at`, and holds as `origin_mark` the original's
*mark* of that time, which any step or redaction alters. A rebase sets its `fork_state` to `held` or
`ready`. That becomes `promoted` before the merge, so that no run comes in between, and stays so.
"""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from langgraph_aerospike.checkpoints import items, transcripts
from langgraph_aerospike.checkpoints.items import AnyItem, Step, all_steps, task_key
from langgraph_aerospike.checkpoints.progress.status import UNDER_WAY, status_of
from langgraph_aerospike.checkpoints.summary import Summary
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.storage import Snapshot, Transaction


def stage_merge(txn: Transaction, fork: Snapshot, codec: Codec) -> None:
    """Add the fork's own steps. All else of the thread stays, its metadata and expiry too."""
    here = all_steps(txn.base)
    own = [s for key, s in all_steps(fork).items() if s.checkpoint and key not in here]
    new = _items_of(own, fork)
    for key, item in new.items():
        items.put(txn, key, item)
    txn.mark(run for item in new.values() for run in items.runs_in(item))
    values = [value for item in new.values() for value in items.values_in(item) if value.chunks]
    txn.borrow(fork, values, items.references)

    head = Summary(txn, codec).recount([*here.values(), *own])
    txn.summarize(updated=time.time(), saves=txn.header.saves + 1, writer=0, failed_at=b"")
    status = "" if fork.header.status in UNDER_WAY else fork.header.status
    Summary.set_status(txn, status or status_of(head, fork, codec))


def _items_of(steps: Iterable[Step], fork: Snapshot) -> dict[bytes, AnyItem]:
    new: dict[bytes, AnyItem] = {}
    # Oldest first, so that each transcript ends up with its furthest head.
    for key, checkpoint, tasks in sorted(steps):
        assert checkpoint is not None
        pointers = {
            channel: transcripts.copy_apart(fork, checkpoint.namespace, pointer, new)
            for channel, pointer in checkpoint.pointers.items()
        }
        new[key] = replace(checkpoint, pointers=pointers)
        # Ids that start with a zero byte are the journal's, which ends with the fork.
        new.update({task_key(key, task.id): task for task in tasks if task.id[:1] != b"\0"})
    return new
