"""Values, messages and steps, each in one line."""

import json
from datetime import datetime
from typing import Any

from rich.text import Text

from langgraph_aerospike.cli.output import plain, safe
from langgraph_aerospike.timetravel.changes import Change
from langgraph_aerospike.timetravel.steps import LogEntry


def step_summary(entry: LogEntry) -> Text:
    nodes = ["input" if node == "__start__" else node.partition(".")[0] for node in entry.ran]
    counted = [f"{n} x{nodes.count(n)}" if nodes.count(n) > 1 else n for n in dict.fromkeys(nodes)]
    line = safe(",".join(counted) or f"({entry.source})", "bold")
    # First, because a narrow terminal cuts off the end of the line.
    if entry.interrupts:
        line.append(" [waiting]", "bold yellow")
    if entry.errors:
        line.append(" [failed]", "bold red")
    for answer in entry.answers:
        line.append_text(safe(f" [answered {_innermost(answer)}]", "yellow"))
    told = [
        *(f"task returned {one_line(result)}" for result in entry.results),
        *map(brief, entry.changes),
        *entry.errors,
        *(f"asks {one_line(q)}" for q in entry.interrupts),
    ]
    return Text.assemble(line, safe(" " + cut("; ".join(told), 500)) if told else "")


def _innermost(answer: Any) -> str:
    """Shorten `{"decisions": [{"type": "approve"}]}` to `approve`."""
    answer = plain(answer)
    while isinstance(answer, dict | list) and len(answer) == 1:
        (answer,) = answer.values() if isinstance(answer, dict) else answer
    return cut(one_line(answer), 30)


def brief(change: Change) -> str:
    if change.kind == "reordered" or change == Change(change.path, "changed"):
        return f"{change.path} {change.kind}"
    value = plain(change.before if change.kind == "removed" else change.after)
    sign = "-" if change.kind == "removed" else ""
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return sign + "; ".join(["..."] * (len(value) > 3) + [*map(_message, value[-3:])])
    if _is_message(value):
        return sign + _message(value)
    return f"-{change.path}" if sign else f"{_short_path(change.path) or 'state'}={one_line(value)}"


def _short_path(path: str) -> str:
    head, bracket, rest = path.partition("[")
    name, _, tail = rest.partition("]")
    return f"{head}[{name[-6:]}]{tail}" if bracket and len(name) > 30 and "'" not in name else path


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "content" in value and isinstance(value.get("type"), str)


def _message(message: dict[str, Any]) -> str:
    content = message["content"]
    if isinstance(content, list):
        blocks = (
            b.get("text", f"<{b.get('type')}>") if isinstance(b, dict) else b for b in content
        )
        content = " ".join(map(str, blocks))
    calls = map(tool_call, message.get("tool_calls") or [])
    return f"{message['type']}: " + " ".join(filter(None, [str(content), *calls]))


def tool_call(call: dict[str, Any]) -> str:
    given = call.get("args") or {}
    if not isinstance(given, dict):
        return f"{call.get('name')}({given})"
    arguments = (f"{name}={one_line(value)}" for name, value in given.items())
    return f"{call.get('name')}({', '.join(arguments)})"


def one_line(value: Any) -> str:
    value = plain(value)
    if _is_message(value):
        return _message(value)
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"
