"""Guarded runs: one at a time on a thread, finished after a crash, and with no effect repeated.

Start at `graph.py`. `interception.py` is also how time travel gets between a graph and its steps.
"""

from langgraph_aerospike.runs.attempt import DIRECTOR, DROP_DUE, WRITES_AS_OF
from langgraph_aerospike.runs.bodies import is_prebuilt, is_subgraph, is_tool_node, may_bring_tools
from langgraph_aerospike.runs.graph import GuardedGraph, for_tools, guard, unguarded, while_changing
from langgraph_aerospike.runs.held_writes import writes_held_in
from langgraph_aerospike.runs.installing import install
from langgraph_aerospike.runs.interception import (
    OVERLAY,
    OVERSEER,
    StepCall,
    answers_in,
    current_call,
    idempotency_key,
    question_id,
    rewind,
    step_key,
)
from langgraph_aerospike.runs.model import (
    RunNote,
    StoredTask,
    named_arguments,
    step_names,
    stored_tasks,
    updates_in,
)
from langgraph_aerospike.runs.recovery import Restart
from langgraph_aerospike.runs.task_view import TaskView
from langgraph_aerospike.runs.warden import Warden, as_result

__all__ = [
    "DIRECTOR",
    "DROP_DUE",
    "OVERLAY",
    "OVERSEER",
    "WRITES_AS_OF",
    "GuardedGraph",
    "Restart",
    "RunNote",
    "StepCall",
    "StoredTask",
    "TaskView",
    "Warden",
    "answers_in",
    "as_result",
    "current_call",
    "for_tools",
    "guard",
    "idempotency_key",
    "install",
    "is_prebuilt",
    "is_subgraph",
    "is_tool_node",
    "may_bring_tools",
    "named_arguments",
    "question_id",
    "rewind",
    "step_key",
    "step_names",
    "stored_tasks",
    "unguarded",
    "updates_in",
    "while_changing",
    "writes_held_in",
]
