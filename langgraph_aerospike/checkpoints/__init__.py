"""What a map's items mean to LangGraph: checkpoints, pending writes and transcripts.

`Threads` is all the threads under a prefix, and `Thread` one of them. Start at `thread.py`.
"""

from langgraph_aerospike.checkpoints.contents import Contents
from langgraph_aerospike.checkpoints.model import (
    PER_STEP_KEYS,
    STAGING,
    Address,
    CheckpointQuery,
    Cursor,
    Expiry,
    Extras,
    NamespacedId,
    NewCheckpoint,
    NewWrites,
    Outline,
    ParentLink,
    Saved,
    ThreadDates,
    ThreadQuery,
    config_of,
    with_uuids_as_text,
)
from langgraph_aerospike.checkpoints.run import GraphRun
from langgraph_aerospike.checkpoints.thread import Thread
from langgraph_aerospike.checkpoints.threads import Threads
from langgraph_aerospike.checkpoints.values.censor import Censor, pattern_of
from langgraph_aerospike.checkpoints.values.inert import InertSerializer
from langgraph_aerospike.checkpoints.values.versions import next_version

__all__ = [
    "PER_STEP_KEYS",
    "STAGING",
    "Address",
    "Censor",
    "CheckpointQuery",
    "Contents",
    "Cursor",
    "Expiry",
    "Extras",
    "GraphRun",
    "InertSerializer",
    "NamespacedId",
    "NewCheckpoint",
    "NewWrites",
    "Outline",
    "ParentLink",
    "Saved",
    "Thread",
    "ThreadDates",
    "ThreadQuery",
    "Threads",
    "config_of",
    "next_version",
    "pattern_of",
    "with_uuids_as_text",
]
