"""The entry point: it joins the commands, and turns errors into messages and exit codes."""

import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from langgraph_aerospike import errors
from langgraph_aerospike.cli import (
    corrections,
    memories,
    output,
    redaction,
    replays,
    runs,
    threads,
    transfers,
    ui,
    upkeep,
)

_EXIT_CODES = {
    errors.UsageError: 2,
    errors.NotFoundError: 3,
    errors.ConflictError: 4,
    errors.UnavailableError: 5,
    errors.RefusedError: 6,
    errors.UnreadableError: 7,
}
_SHARED_OPTIONS = ("--url", "--prefix", "--graph")

app = typer.Typer(
    help="Find, inspect, fork and clean up the LangGraph threads that are stored in Aerospike.",
    no_args_is_help=True,
    add_completion=False,
    # They would print local variables, and with them URLs and customers' data.
    pretty_exceptions_enable=False,
)
for group in (threads, corrections, replays, runs, upkeep, redaction, transfers, ui):
    app.add_typer(group.commands)
app.add_typer(memories.commands, name="memories")


def _print_version(wanted: bool) -> None:
    if wanted:
        names = ("langgraph-aerospike", "langgraph", "langgraph-checkpoint", "aerospike")
        output.say("\n".join(f"{name} {version(name)}" for name in names))
        raise typer.Exit


@app.callback()
def _before_any_command(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the versions in use.")
    ] = False,
) -> None:
    pass


def main(argv: Sequence[str] | None = None) -> None:
    try:
        app(
            _command_first(list(sys.argv[1:] if argv is None else argv)),
            prog_name="langgraph-aerospike",
        )
    except errors.SaverError as error:
        output.say(f"Error: {error}", "red", errors=True)
        sys.exit(next(code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)))


def _command_first(words: list[str]) -> list[str]:
    """Accept the shared options before the command as well as after it."""
    at = 0
    while at < len(words) and words[at].partition("=")[0] in (*_SHARED_OPTIONS, "--json"):
        at += 2 if words[at] in _SHARED_OPTIONS else 1
    end = at + (2 if words[at : at + 1] == ["memories"] else 1)
    return [*words[at:end], *words[:at], *words[end:]] if at < len(words) else []
