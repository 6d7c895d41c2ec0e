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
from langgraph_aerospike.moving.memories import MemoryImportReport
from langgraph_aerospike.reports import CleanupReport, ImportReport, Redaction, ThreadInfo
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.store import AerospikeStore
from langgraph_aerospike.timetravel.changes import Change
from langgraph_aerospike.timetravel.conversation import Utterance
from langgraph_aerospike.timetravel.history import Branch, Diff
from langgraph_aerospike.timetravel.steps import LogEntry
from langgraph_aerospike.timetravel.traveller import TimeTravel

__all__ = [
    "AerospikeSaver",
    "AerospikeStore",
    "Branch",
    "Change",
    "CleanupReport",
    "ConflictError",
    "Diff",
    "ImportReport",
    "LogEntry",
    "MemoryImportReport",
    "NotFoundError",
    "Redaction",
    "RefusedError",
    "SaverError",
    "ThreadInfo",
    "TimeTravel",
    "UnavailableError",
    "UnreadableError",
    "UsageError",
    "Utterance",
]
