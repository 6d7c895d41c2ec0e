"""What the command and the viewer share: wording, lanes, and reading what people type."""

from langgraph_aerospike.presentation import typed
from langgraph_aerospike.presentation.json_data import plain
from langgraph_aerospike.presentation.lanes import eventful, rows
from langgraph_aerospike.presentation.wording import (
    PAGE,
    TERMINAL,
    call_text,
    counted,
    difference,
    effect_text,
    in_full,
    preview,
    scalar,
    told,
    tool_call,
    visible,
)

__all__ = [
    "PAGE",
    "TERMINAL",
    "call_text",
    "counted",
    "difference",
    "effect_text",
    "eventful",
    "in_full",
    "plain",
    "preview",
    "rows",
    "scalar",
    "told",
    "tool_call",
    "typed",
    "visible",
]
