"""Threads, logs, states and diffs, laid out for a person."""

from langgraph_aerospike.cli.views.checks import findings
from langgraph_aerospike.cli.views.log_tree import log
from langgraph_aerospike.cli.views.states import diff, state
from langgraph_aerospike.cli.views.thread_list import threads
from langgraph_aerospike.cli.views.wording import local_time, tool_call

__all__ = ["diff", "findings", "local_time", "log", "state", "threads", "tool_call"]
