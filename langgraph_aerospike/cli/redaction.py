"""The command that takes a text out of a thread."""

import getpass
import re
import sys
from typing import Annotated

import typer

from langgraph_aerospike.cli import output
from langgraph_aerospike.cli.application import graph_named, serde_of
from langgraph_aerospike.cli.options import Graph, Json, Prefix, Url, Yes, confirm, location
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.options import DEFAULT_PREFIX
from langgraph_aerospike.reports import Redaction

commands = typer.Typer()
_PLACES_SHOWN = 10


@commands.command()
def redact(
    thread_id: Annotated[str, typer.Argument(metavar="THREAD")],
    text: Annotated[
        str, typer.Argument(help="By default from standard input, and so in no shell's history.")
    ] = "-",
    regex: Annotated[bool, typer.Option("--regex", help="The text is a pattern.")] = False,
    replacement: Annotated[str, typer.Option(help="What takes its place.")] = "[redacted]",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the places, and change nothing.")
    ] = False,
    yes: Yes = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """Take a card number or a password out of all of a thread's history, for good."""
    # Not the serde that reads plain data: that would write a placeholder for what it cannot read.
    here = location(url, prefix).with_saver()
    with here.saver(serde_of(graph_named(graph) if graph else None)) as saver:
        given = _typed() if text == "-" else text
        wanted = _compiled(given) if regex else given
        if not (dry_run or yes) and (
            plan := saver.redact(thread_id, wanted, replacement, dry_run=True)
        ):
            output.say(_told(plan, thread_id), errors=True)
            confirm("This cannot be undone. Go on?")
        done = saver.redact(thread_id, wanted, replacement, dry_run=dry_run)
    if as_json:
        output.print_json({"dry_run": dry_run, "places": done.places, "forks": done.forks})
    else:
        output.say(_told(done, thread_id))


def _typed() -> str:
    if sys.stdin.isatty():
        return getpass.getpass("The text, which is not shown: ")
    # `echo` and editors add the line's end, and some editors a byte order mark.
    return sys.stdin.read().removeprefix("\ufeff").strip("\r\n")


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        # Its own message can quote the pattern.
        raise UsageError(
            f"The pattern is no regular expression: see character {(error.pos or 0) + 1}. "
            "Leave --regex out to match it as it is."
        ) from None


def _told(report: Redaction, thread_id: str) -> str:
    if not report:
        lines = [f"The text is not in thread {thread_id!r}. It must match exactly, also in case."]
    elif report.dry_run:
        lines = [f"Would redact {report:,} place(s) in thread {thread_id!r}:"]
        lines += [f"  {place}" for place in report.places[:_PLACES_SHOWN]]
        lines += [f"  and {report - _PLACES_SHOWN:,} more"] * (report > _PLACES_SHOWN)
    else:
        lines = [f"Redacted {report:,} place(s) in thread {thread_id!r}."]
    if report.forks:
        names = ", ".join(map(repr, report.forks))
        lines.append(f"Its forks have their own copies. Redact or delete them too: {names}.")
    return "\n".join(lines)
