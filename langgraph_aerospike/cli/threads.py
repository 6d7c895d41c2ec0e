"""The commands that find a conversation, and look through it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Annotated

import typer

from langgraph_aerospike.cli import output, views
from langgraph_aerospike.cli.options import (
    Graph,
    Grep,
    Json,
    Limit,
    Prefix,
    Reference,
    Since,
    Statuses,
    Until,
    Url,
    Where,
    opened,
)
from langgraph_aerospike.credentials import masked
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.options import DEFAULT_PREFIX
from langgraph_aerospike.presentation import plain, typed
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.timetravel import Histories, Phrase

commands = typer.Typer()


@commands.command()
def threads(
    since: Since = None,
    until: Until = None,
    where: Where = None,
    interrupted: Annotated[
        bool, typer.Option("--interrupted", help="Waiting for a person.")
    ] = False,
    forks: Annotated[
        bool | None,
        typer.Option(help="Include the threads that fork made. By default, unless --interrupted."),
    ] = None,
    status: Statuses = None,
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
    phrase, most = None if grep is None else Phrase(grep), _one_more(limit)
    times = typed.interval(since, until)
    with opened(url, prefix, graph) as histories:
        matches = histories.search(
            typed.filters(where),
            None if phrase else most,
            after,
            None,
            interrupted=interrupted or None,
            forks=forks,
            status=typed.statuses(status),
            **times,
        )
        found = list(islice(saying(phrase, histories, [*matches]) if phrase else matches, most))
    page = [replace(thread, metadata=masked(thread.metadata)) for thread in found[: limit or None]]
    (output.print_json if as_json else views.threads)(page)
    if len(page) < len(found):
        output.warn_of_more(limit)
        output.say(f"For the next page, add --after={page[-1].cursor}", "dim", errors=True)


def _one_more(limit: int) -> int | None:
    """Asking for one more than is shown tells whether there are more."""
    return limit + 1 if limit else None


def saying(
    phrase: Phrase, histories: Histories, found: Sequence[ThreadInfo]
) -> Iterator[ThreadInfo]:
    with output.progress("Searching") as progress:
        for done, thread in enumerate(found):
            progress(done, len(found))
            if (history := histories.head_of(thread.thread_id)) and any(history.mentions(phrase)):
                yield thread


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
    with opened(url, prefix, graph) as histories, output.progress("Reading"):
        history = histories[ref]
        is_bare = ref == history.thread_id
        entries = history.log(all_branches=is_bare, limit=_one_more(limit), grep=grep)
    page = entries[: limit or None]
    if as_json:
        output.print_json(page)
    else:
        views.log(page, everything=everything, as_tree=grep is None)
    if len(page) < len(entries):
        output.warn_of_more(limit)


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
    with opened(url, prefix, graph) as histories, output.progress("Reading"):
        conversation = histories[ref].messages()
    if as_json:
        output.print_json(conversation)
    else:
        (views.markdown if markdown else views.conversation)(conversation)


@commands.command()
def show(
    ref: Reference,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """Print the state at a checkpoint."""
    with opened(url, prefix, graph) as histories:
        entry, frame = histories[ref].step()
    if as_json:
        output.print_json(
            {
                **plain(entry),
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
    with opened(url, prefix, graph) as histories:
        first = histories[ref]
        found = first.diff() if other is None else histories[other].diff(first)
    if as_json:
        output.print_json(found)
    else:
        views.diff(found, everything=everything)
