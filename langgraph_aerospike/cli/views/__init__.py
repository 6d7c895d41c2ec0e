"""Threads, logs, states and reports, laid out for a terminal."""

from langgraph_aerospike.cli.views.checks import findings
from langgraph_aerospike.cli.views.corrections import effects, promotion, rebase, replay
from langgraph_aerospike.cli.views.log_tree import log
from langgraph_aerospike.cli.views.runs import doubts, recovery
from langgraph_aerospike.cli.views.states import diff, state
from langgraph_aerospike.cli.views.thread_list import threads
from langgraph_aerospike.cli.views.transfer_report import transfer
from langgraph_aerospike.cli.views.utterances import conversation, markdown

__all__ = [
    "conversation",
    "diff",
    "doubts",
    "effects",
    "findings",
    "log",
    "markdown",
    "promotion",
    "rebase",
    "recovery",
    "replay",
    "state",
    "threads",
    "transfer",
]
