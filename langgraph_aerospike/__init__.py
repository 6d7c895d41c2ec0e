"""A LangGraph checkpoint saver and memory store on Aerospike."""

from langgraph_aerospike.errors import (
    ConflictError,
    InDoubtError,
    NotFoundError,
    RefusedError,
    SaverError,
    ThreadBusyError,
    UnavailableError,
    UnreadableError,
    UsageError,
    WorkDueError,
)
from langgraph_aerospike.reports import (
    CleanupReport,
    Doubt,
    Effect,
    MemoryTransferReport,
    Misfit,
    PromotionReport,
    RebaseReport,
    RecoveryReport,
    Redaction,
    ReplayReport,
    ThreadInfo,
    TransferReport,
)
from langgraph_aerospike.runs import GuardedGraph, guard, idempotency_key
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
    "Doubt",
    "Effect",
    "GuardedGraph",
    "InDoubtError",
    "LogEntry",
    "MemoryTransferReport",
    "Misfit",
    "NotFoundError",
    "PromotionReport",
    "RebaseReport",
    "RecoveryReport",
    "Redaction",
    "RefusedError",
    "ReplayReport",
    "SaverError",
    "ThreadBusyError",
    "ThreadInfo",
    "TimeTravel",
    "TransferReport",
    "UnavailableError",
    "UnreadableError",
    "UsageError",
    "Utterance",
    "WorkDueError",
    "guard",
    "idempotency_key",
]
