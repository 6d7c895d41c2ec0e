"""What every room needs of the process: workers, timers, forks and telemetry."""

from langgraph_aerospike.runtime import telemetry
from langgraph_aerospike.runtime.concurrency import (
    Backoff,
    ContentionError,
    Mutex,
    Outage,
    random_id,
    randomness,
)
from langgraph_aerospike.runtime.discretion import discreet
from langgraph_aerospike.runtime.jobs import Job
from langgraph_aerospike.runtime.processes import ProcessAware
from langgraph_aerospike.runtime.telemetry import Attributes, traced
from langgraph_aerospike.runtime.timer import timer_for
from langgraph_aerospike.runtime.workers import Workers, closed_error

__all__ = [
    "Attributes",
    "Backoff",
    "ContentionError",
    "Job",
    "Mutex",
    "Outage",
    "ProcessAware",
    "Workers",
    "closed_error",
    "discreet",
    "random_id",
    "randomness",
    "telemetry",
    "timer_for",
    "traced",
]
