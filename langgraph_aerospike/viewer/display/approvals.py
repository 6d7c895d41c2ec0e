"""Open questions. Those of LangChain's `HumanInTheLoopMiddleware` get buttons."""

from typing import Any

from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.timetravel import field_of


def open_questions(thread: ThreadInfo) -> list[tuple[str, Any]]:
    """Return each question's id and value."""
    return [(field_of(asked, "id"), field_of(asked, "value")) for asked in thread.interrupts]


def requested_calls(question: Any) -> list[dict[str, Any]]:
    """Return the tool calls that a question asks to have approved. Most questions have none."""
    calls = _dicts(question, "action_requests")
    return calls if all({"name", "args"} <= call.keys() for call in calls) else []


def choices(question: Any) -> list[str]:
    """Return the decisions that need no more input, and that every call allows."""
    if not requested_calls(question):
        return []
    configs = _dicts(question, "review_configs")
    allowed = [config.get("allowed_decisions") or () for config in configs]
    return [choice for choice in ("reject", "approve") if all(choice in some for some in allowed)]


def answer_for(question: Any, choice: str, reason: str) -> dict[str, Any]:
    decision = {"type": choice, **({"message": reason} if reason and choice == "reject" else {})}
    return {"decisions": [decision for _ in requested_calls(question)]}


def plain_decisions(answer: Any) -> list[str]:
    """Return an answer's decisions, if those are all that it says."""
    decisions = _dicts(answer, "decisions")
    is_plain = all(decision.keys() == {"type"} for decision in decisions)
    return [str(decision["type"]) for decision in decisions] if is_plain else []


def _dicts(value: Any, key: str) -> list[dict[str, Any]]:
    found = value.get(key) if isinstance(value, dict) else None
    return found if isinstance(found, list) and all(isinstance(d, dict) for d in found) else []
