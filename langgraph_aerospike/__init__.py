"""A LangGraph checkpoint saver and memory store on Aerospike."""

from langgraph_aerospike.errors import (
    ConflictError,
    NotFoundError,
    RefusedError,
    SaverError,
    UnavailableError,
    UnreadableError,
    UsageError,
)
from langgraph_aerospike.reports import (
    CleanupReport,
    MemoryTransferReport,
    Redaction,
    ThreadInfo,
    TransferReport,
)
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.store import AerospikeStore
from langgraph_aerospike.timetravel import Branch, Change, Diff, LogEntry, TimeTravel, Utterance

__all__ = [
    "AerospikeSaver",
    "AerospikeStore",
    "Branch",
    "Change",
    "CleanupReport",
    "ConflictError",
    "Diff",
    "LogEntry",
    "MemoryTransferReport",
    "NotFoundError",
    "Redaction",
    "RefusedError",
    "SaverError",
    "ThreadInfo",
    "TimeTravel",
    "TransferReport",
    "UnavailableError",
    "UnreadableError",
    "UsageError",
    "Utterance",
]
