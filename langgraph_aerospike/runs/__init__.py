"""Guarded runs: one at a time on a thread, finished after a crash, and with no effect repeated.

Start at `guard.py`. `interception.py` is also how time travel gets between a graph and its steps.
"""

from langgraph_aerospike.runs.graph import GuardedGraph, for_tools, guard, unguarded, while_changing
from langgraph_aerospike.runs.interception import idempotency_key

__all__ = ["GuardedGraph", "for_tools", "guard", "idempotency_key", "unguarded", "while_changing"]
