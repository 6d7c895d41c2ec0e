"""Reading the records of `langgraph-checkpoint-aerospike`, from 0.1 on.

They are read directly, because its `get_tuple` returns `None` for what it cannot decode, loses the
order of writes, and can extend TTLs. A record's key is `thread|namespace|checkpoint`, of which the
server keeps only a digest. The releases differ:

    0.1  has no index on the thread's id, and keeps a checkpoint's writes in a list
    0.2  has no bins for the namespace and the checkpoint's id
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from operator import itemgetter
from typing import Any

import aerospike
from aerospike import predicates
from aerospike.exception import IndexNotFound, RecordNotFound
from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_aerospike.checkpoints import NamespacedId, Saved
from langgraph_aerospike.errors import NotFoundError, UnreadableError

_LEAVES_TTL = {"read_touch_ttl_percent": -1}
_MOST_CALLS_IN_A_TASK = 1000


class AerospikeSource:
    """The threads in the sets of Aerospike's own saver."""

    def __init__(
        self,
        client: aerospike.Client,
        namespace: str,
        checkpoints_set: str,
        writes_set: str,
        serde: SerializerProtocol,
    ) -> None:
        self.serde = serde
        self._client = client
        self._namespace = namespace
        self._checkpoints_set = checkpoints_set
        self._writes_set = writes_set

    def thread_ids(self) -> list[str]:
        found: set[str] = set()
        self._query("thread_id").foreach(lambda record: found.add(str(record[2]["thread_id"])))
        return sorted(found)

    def checkpoint_ids(self, thread_id: str) -> list[NamespacedId]:
        query, found = self._query("thread_id", "checkpoint_ns", "checkpoint_id"), []
        query.where(predicates.equals("thread_id", thread_id))
        with suppress(IndexNotFound):
            found = [(key[3], bins) for key, _, bins in query.results()]
        # An index on text also lacks the threads whose id is a number.
        found = found or [(digest, {}) for digest in self._digests.get(thread_id, ())]
        return [self._id_of(thread_id, digest, bins) for digest, bins in found]

    def load(self, thread_id: str, namespace: str, checkpoint_id: str) -> Saved:
        key = f"{thread_id}|{namespace}|{checkpoint_id}"
        if not (bins := self._bins(self._checkpoints_set, key)):
            raise NotFoundError("it was deleted, or expired, meanwhile")
        stored = self._bins(self._writes_set, key).get("writes", [])
        writes = stored.values() if isinstance(stored, dict) else stored
        return Saved(
            *self._decoded(bins),
            bins.get("p_checkpoint_id") or "",
            [
                (w["task_path"], w["task_id"], w["channel"], self._decode(w["type"], w["value"]))
                for w in sorted(writes, key=itemgetter("task_path", "task_id", "idx"))
            ],
        )

    @cached_property
    def _digests(self) -> dict[str, list[bytes]]:
        """One pass over the set, for all the threads that no index finds."""
        found = defaultdict(list)
        self._query("thread_id").foreach(
            lambda record: found[str(record[2]["thread_id"])].append(bytes(record[0][3]))
        )
        return found

    def _id_of(self, thread_id: str, digest: bytes, bins: Any) -> NamespacedId:
        if "checkpoint_id" not in bins:
            bins = self._bins(self._checkpoints_set, None, bytearray(digest))
        if "checkpoint_id" in bins:
            return bins["checkpoint_ns"], bins["checkpoint_id"]
        try:
            checkpoint, metadata = self._decoded(bins)
        except Exception as error:
            raise UnreadableError(
                f"One of its checkpoints has just gone, or does not decode ({error!r})."
            ) from error
        for namespace in _likely_namespaces(metadata):
            key = f"{thread_id}|{namespace}|{checkpoint['id']}"
            if aerospike.calc_digest(self._namespace, self._checkpoints_set, key) == digest:
                return namespace, checkpoint["id"]
        raise UnreadableError(
            f"langgraph-checkpoint-aerospike 0.2 wrote checkpoint {checkpoint['id']}, and did not "
            "store which subgraph it belongs to."
        )

    def _query(self, *bins: str) -> Any:
        query = self._client.query(self._namespace, self._checkpoints_set)
        query.select(*bins)
        return query

    def _decoded(self, bins: Any) -> tuple[Any, Any]:
        checkpoint = self._decode(bins["cp_type"], bins["checkpoint"])
        return checkpoint, self._decode(bins["meta_type"], bins["metadata"])

    def _decode(self, kind: str, data: bytes) -> Any:
        return self.serde.loads_typed((kind, bytes(data)))

    def _bins(self, set_name: str, *key: Any) -> Any:
        try:
            return self._client.get((self._namespace, set_name, *key), _LEAVES_TTL)[2]
        except RecordNotFound:
            return {}


def _likely_namespaces(metadata: Any) -> Iterator[str]:
    """A subgraph's checkpoint names the task that called it. The key's digest checks a guess."""
    yield ""
    caller = str(metadata.get("langgraph_checkpoint_ns") or metadata.get("checkpoint_ns") or "")
    yield caller
    # A subgraph with a memory of its own leaves out the ids of tasks, and the counts of calls.
    yield re.sub(r":[^|]*|\|\d+(?=\||$)", "", caller)
    yield from (f"{caller}|{call}" for call in range(1, _MOST_CALLS_IN_A_TASK))
