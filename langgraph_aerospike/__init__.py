"""A LangGraph checkpoint saver on Aerospike."""

from langgraph_aerospike.errors import (
    ConflictError,
    NotFoundError,
    RefusedError,
    SaverError,
    UnavailableError,
    UnreadableError,
    UsageError,
)
from langgraph_aerospike.reports import CleanupReport, ThreadInfo
from langgraph_aerospike.saver import AerospikeSaver

__all__ = [
    "AerospikeSaver",
    "CleanupReport",
    "ConflictError",
    "NotFoundError",
    "RefusedError",
    "SaverError",
    "ThreadInfo",
    "UnavailableError",
    "UnreadableError",
    "UsageError",
]
