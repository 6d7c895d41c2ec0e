"""The terminal and JSON. Stored text is only ever printed as text."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import Progress as ProgressBars
from rich.text import Text

from langgraph_aerospike.presentation import plain, visible
from langgraph_aerospike.reports import Progress

_PIPED_WIDTH = 160


def console(*, errors: bool = False) -> Console:
    options: dict[str, Any] = {
        "stderr": errors,
        "markup": False,
        "emoji": False,
        "highlight": False,
    }
    found = Console(**options)
    return found if found.is_terminal else Console(**options, width=max(found.width, _PIPED_WIDTH))


def safe(text: str, style: str = "") -> Text:
    return Text(visible(text), style)


def safe_lines(text: str, style: str = "") -> Text:
    return Text("\n").join(safe(line, style) for line in text.split("\n"))


def say(text: str, style: str = "", *, errors: bool = False) -> None:
    console(errors=errors).print(safe_lines(text, style), soft_wrap=True)


def warn(text: str) -> None:
    say(text, "yellow", errors=True)


def warn_of_more(limit: int) -> None:
    warn(f"There are more than {limit}. --limit 0 lists them all.")


def print_json(value: Any) -> None:
    sys.stdout.write(json.dumps(plain(value), indent=2) + "\n")


@contextmanager
def progress(label: str) -> Iterator[Progress]:
    errors = console(errors=True)
    with ProgressBars(console=errors, transient=True, disable=not errors.is_terminal) as bars:
        task = bars.add_task(label, total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)
