"""Open questions, and the tool calls in those of LangChain's `HumanInTheLoopMiddleware`."""

from typing import Any

from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.timetravel import field_of


def open_questions(thread: ThreadInfo) -> list[tuple[str, Any]]:
    """Return each question's id and value."""
    return [(field_of(asked, "id"), field_of(asked, "value")) for asked in thread.interrupts]


def is_per_call(question: Any) -> bool:
    return isinstance(question, dict) and question.get("type") == "tool_approval"


def requested_calls(question: Any) -> list[dict[str, Any]]:
    """Return the tool calls that a question asks to have approved. Most questions have none."""
    calls = [question] if is_per_call(question) else dicts_in(question, "action_requests")
    return calls if all({"name", "args"} <= call.keys() for call in calls) else []


def decisions_in(answer: Any) -> list[dict[str, Any]]:
    """Return an answer's decisions, if each has no more than an edited call or a message."""
    found = dicts_in(answer, "decisions") or [answer]
    is_decision = all(
        isinstance(one, dict)
        and one.get("type") in ("approve", "edit", "reject", "respond")
        and one.keys() <= {"type", "edited_action", "message"}
        and isinstance(one.get("edited_action", {}), dict)
        for one in found
    )
    return found if is_decision else []


def dicts_in(value: Any, key: str) -> list[dict[str, Any]]:
    found = value.get(key) if isinstance(value, dict) else None
    return found if isinstance(found, list) and all(isinstance(d, dict) for d in found) else []
