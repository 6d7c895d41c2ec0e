"""What a map's items mean to LangGraph: checkpoints, pending writes and transcripts.

`Threads` is all the threads under a prefix, and `Thread` one of them. Start at `thread.py`.
"""

from langgraph_aerospike.checkpoints.contents import Contents
from langgraph_aerospike.checkpoints.model import (
    CARRIED_FROM,
    PER_STEP_KEYS,
    STAGING,
    Address,
    CheckpointQuery,
    Cursor,
    Expiry,
    Extras,
    ForkOrigin,
    NamespacedId,
    NewCheckpoint,
    NewWrites,
    Outline,
    ParentLink,
    Saved,
    ThreadDates,
    ThreadQuery,
    config_of,
    is_langchains,
    settings_in,
    with_uuids_as_text,
)
from langgraph_aerospike.checkpoints.progress.guarded import (
    Admission,
    Ending,
    GuardedRun,
    JournalChanges,
    Rider,
)
from langgraph_aerospike.checkpoints.progress.journal import (
    RESUMPTION,
    SHARED_QUESTIONS,
    JournalEntry,
)
from langgraph_aerospike.checkpoints.progress.run import GraphRun, made_at
from langgraph_aerospike.checkpoints.progress.standing import Standing
from langgraph_aerospike.checkpoints.save import Save
from langgraph_aerospike.checkpoints.thread import Thread
from langgraph_aerospike.checkpoints.threads import Threads
from langgraph_aerospike.checkpoints.values.censor import Censor, pattern_of
from langgraph_aerospike.checkpoints.values.inert import InertSerializer
from langgraph_aerospike.checkpoints.values.versions import next_version

__all__ = [
    "CARRIED_FROM",
    "PER_STEP_KEYS",
    "RESUMPTION",
    "SHARED_QUESTIONS",
    "STAGING",
    "Address",
    "Admission",
    "Censor",
    "CheckpointQuery",
    "Contents",
    "Cursor",
    "Ending",
    "Expiry",
    "Extras",
    "ForkOrigin",
    "GraphRun",
    "GuardedRun",
    "InertSerializer",
    "JournalChanges",
    "JournalEntry",
    "NamespacedId",
    "NewCheckpoint",
    "NewWrites",
    "Outline",
    "ParentLink",
    "Rider",
    "Save",
    "Saved",
    "Standing",
    "Thread",
    "ThreadDates",
    "ThreadQuery",
    "Threads",
    "config_of",
    "is_langchains",
    "made_at",
    "next_version",
    "pattern_of",
    "settings_in",
    "with_uuids_as_text",
]
