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
from langgraph_aerospike.runtime.plans import Plan, Wait, afollow, afollow_to_the_end, follow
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
    "Plan",
    "ProcessAware",
    "Wait",
    "Workers",
    "afollow",
    "afollow_to_the_end",
    "closed_error",
    "discreet",
    "follow",
    "random_id",
    "randomness",
    "telemetry",
    "timer_for",
    "traced",
]
