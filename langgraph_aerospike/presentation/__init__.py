"""What the command and the viewer share: wording, lanes, and reading what people type."""

from langgraph_aerospike.presentation import typed
from langgraph_aerospike.presentation.json_data import plain
from langgraph_aerospike.presentation.lanes import eventful, rows
from langgraph_aerospike.presentation.pictures import picture_bytes, picture_type
from langgraph_aerospike.presentation.wording import (
    PAGE,
    TERMINAL,
    attachment_text,
    call_text,
    counted,
    difference,
    effect_text,
    failure_text,
    in_full,
    node_name,
    preview,
    remarks_on,
    scalar,
    token_text,
    told,
    tool_call,
    unreversed,
    visible,
)
from langgraph_aerospike.presentation.words import Runs, marked

__all__ = [
    "PAGE",
    "TERMINAL",
    "Runs",
    "attachment_text",
    "call_text",
    "counted",
    "difference",
    "effect_text",
    "eventful",
    "failure_text",
    "in_full",
    "marked",
    "node_name",
    "picture_bytes",
    "picture_type",
    "plain",
    "preview",
    "remarks_on",
    "rows",
    "scalar",
    "token_text",
    "told",
    "tool_call",
    "typed",
    "unreversed",
    "visible",
]
