"""The commands that find a conversation, look through it and fork it."""

from dataclasses import replace
from itertools import islice
from typing import Annotated

import typer
from langchain_core.runnables import RunnableConfig

from langgraph_aerospike.checkpoints.model import Cursor
from langgraph_aerospike.cli import conversations, output, parsing, views
from langgraph_aerospike.cli.options import (
    Graph,
    Json,
    Prefix,
    Reference,
    Since,
    Url,
    Where,
    opened,
)
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.saver import DEFAULT_PREFIX
from langgraph_aerospike.timetravel.credentials import masked
from langgraph_aerospike.timetravel.history import History
from langgraph_aerospike.timetravel.phrases import Phrase
from langgraph_aerospike.timetravel.references import resolve
from langgraph_aerospike.timetravel.settings import last_settings
from langgraph_aerospike.timetravel.steps import LogEntry

commands = typer.Typer()

Grep = Annotated[
    str | None,
    typer.Option(metavar="PHRASE", help="Only where this was said or written, in any case."),
]
Limit = Annotated[int, typer.Option(min=0, help="At most this many; 0 for all.")]


@commands.command()
def threads(
    since: Since = None,
    until: Annotated[str | None, typer.Option(help="Last written before.")] = None,
    where: Where = None,
    interrupted: Annotated[
        bool, typer.Option("--interrupted", help="Waiting for a person.")
    ] = False,
    forks: Annotated[
        bool | None,
        typer.Option(help="Include the threads that fork made. By default, unless --interrupted."),
    ] = None,
    grep: Grep = None,
    limit: Limit = 50,
    after: Annotated[
        str | None, typer.Option(metavar="CURSOR", help="Go on from where a list ended.")
    ] = None,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """List threads, the last written first."""
    start, end = parsing.moment(since), parsing.moment(until)
    phrase = None if grep is None else Phrase(grep)
    with opened(url, prefix, graph) as history:
        found = [
            thread
            for wanted in parsing.filters(where)
            for thread in history.saver.threads(
                since=start,
                until=end,
                filter=wanted,
                interrupted=interrupted or None,
                limit=None if phrase else _one_more(limit),
                after=after,
                forks=forks,
            )
        ]
        found.sort(key=lambda thread: Cursor.of_text(thread.cursor))
        if phrase:
            with output.progress("Searching") as progress:
                matches = history.mentioning(found, phrase, progress)
                found = list(islice(matches, _one_more(limit)))
    page = [replace(thread, metadata=masked(thread.metadata)) for thread in found[: limit or None]]
    (output.print_json if as_json else views.threads)(page)
    if len(page) < len(found):
        _note_more(limit)
        output.say(f"For the next page, add --after={page[-1].cursor}", "dim", errors=True)


def _one_more(limit: int) -> int | None:
    """Asking for one more than is shown tells whether there are more."""
    return limit + 1 if limit else None


def _note_more(limit: int) -> None:
    output.say(f"There are more than {limit}. --limit 0 lists them all.", "yellow", errors=True)


@commands.command()
def log(
    ref: Reference,
    everything: Annotated[
        bool, typer.Option("--all", help="Also steps that changed nothing.")
    ] = False,
    grep: Grep = None,
    limit: Limit = 0,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """Draw a thread's branches, a line a step. A REF with @ shows only what led to it."""
    with opened(url, prefix, graph) as history, output.progress("Reading"):
        entries = history.log(ref, all_branches=None, limit=_one_more(limit), grep=grep)
    page = entries[: limit or None]
    if as_json:
        output.print_json(page)
    else:
        views.log(page, everything=everything, as_tree=grep is None)
    if len(page) < len(entries):
        _note_more(limit)


@commands.command()
def messages(
    ref: Reference,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """Print all that was said on a branch, also what a summary has since removed."""
    if markdown and as_json:
        raise UsageError("Pass --markdown or --json, not both.")
    with opened(url, prefix, graph) as history, output.progress("Reading"):
        conversation = history.messages(ref)
    if as_json:
        output.print_json(conversation)
    else:
        (conversations.as_markdown if markdown else conversations.as_text)(conversation)


@commands.command()
def show(
    ref: Reference,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """Print the state at a checkpoint."""
    with opened(url, prefix, graph) as history:
        entry, frame = history.show(ref)
    if as_json:
        output.print_json(
            {
                **output.plain(entry),
                "metadata": masked(frame.saved.metadata),
                "values": frame.values,
            }
        )
    else:
        views.state(entry, frame.shown)


@commands.command()
def diff(
    ref: Reference,
    other: Annotated[
        str | None,
        typer.Argument(metavar="[REF]", help="By default, REF is compared with its parent."),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also all that two branches added after they parted.")
    ] = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """Show what differs between two checkpoints, and where they diverged."""
    with opened(url, prefix, graph) as history:
        found = history.diff(ref, other)
    if as_json:
        output.print_json(found)
    else:
        views.diff(found, everything=everything)


@commands.command()
def fork(
    ref: Reference,
    new: Annotated[str, typer.Option("--as", metavar="NEW", help="The id of the new thread.")],
    values: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A correction: JSON, or text."),
    ] = None,
    as_node: Annotated[
        str | None, typer.Option(help="The node that the correction comes from.")
    ] = None,
    run: Annotated[
        bool, typer.Option("--run", help="Run the fork, tools and all, until it ends or asks.")
    ] = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """Copy what led to a checkpoint into a new thread. The original is not touched."""
    correction = parsing.assignments(values) or None
    if (correction or as_node or run) and not graph:
        raise UsageError(
            "--set, --as-node and --run go through the graph. Pass --graph module:name."
        )
    with opened(url, prefix, graph) as history:
        ttl = history.ttl(ref)
    # Each write sets its thread's ttl, so the fork's saver needs the application's.
    with opened(url, prefix, graph, ttl=ttl) as history:
        config = history.fork(ref, correction, as_node, new).make()
        if run:
            _run(history, config)
        entry, _ = history.show({"configurable": {"thread_id": new}})
    if as_json:
        output.print_json({**output.plain(entry), "config": config})
    else:
        output.say(f"Forked {ref} as {entry.ref}, which {_status(entry)}.")


def _run(history: History, fork: RunnableConfig) -> None:
    """Its nodes get what the application gave the last run, such as a `user_id`."""
    settings = {**last_settings(*resolve(history.saver, fork)), **fork["configurable"]}
    try:
        history.graph.invoke(None, {"configurable": settings})
    except Exception as error:
        failure = f"The fork {settings['thread_id']!r} was made, and its run failed: {error!r}"
        output.say(failure, "red", errors=True)
        raise typer.Exit(1) from error


def _status(entry: LogEntry) -> str:
    if not entry.next:
        return "has ended"
    return "waits for an answer" if entry.interrupts else f"goes on with {', '.join(entry.next)}"
