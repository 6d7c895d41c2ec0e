"""The options that commands share, and what they open."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from langgraph_aerospike.arguments import KEPT_TTLS
from langgraph_aerospike.cli.application import graph_named, serde_of
from langgraph_aerospike.cli.keys import encryption_keys
from langgraph_aerospike.errors import UnreadableError, UsageError
from langgraph_aerospike.locations import Location
from langgraph_aerospike.reports import IN_DOUBT, STATUSES
from langgraph_aerospike.timetravel import Histories, InertSerializer

Url = Annotated[
    str | None,
    typer.Option(
        envvar="AEROSPIKE_URL", help="aerospike://host:port/namespace or embedded:///file.db"
    ),
]
Prefix = Annotated[str, typer.Option(envvar="AEROSPIKE_PREFIX", help="The application's prefix.")]
Graph = Annotated[
    str | None,
    typer.Option(metavar="MODULE:NAME", help="The graph: for DeltaChannels, its serde and --set."),
]
NeededGraph = Annotated[str, typer.Option(metavar="MODULE:NAME", help="The graph, as it is run.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would go, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Where = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Metadata to match.")]
Since = Annotated[str | None, typer.Option(help='Last written since: yesterday, "3 days ago".')]
Until = Annotated[str | None, typer.Option(help="Last written before.")]
Statuses = Annotated[
    list[str] | None,
    typer.Option(help=f"One of {', '.join((*STATUSES, IN_DOUBT))}. It can be repeated."),
]
Grep = Annotated[
    str | None,
    typer.Option(metavar="PHRASE", help="Only where this was said or written, in any case."),
]
Live = Annotated[
    list[str] | None,
    typer.Option(metavar="STEP", help="A node or tool that really runs. It can be repeated."),
]
Limit = Annotated[int, typer.Option(min=0, help="At most this many; 0 for all.")]
Reference = Annotated[
    str, typer.Argument(metavar="REF", help="thread, thread@step or thread@short-id")
]


def location(url: str | None, prefix: str) -> Location:
    if not url:
        raise UsageError(
            "Name the server with --url or AEROSPIKE_URL: aerospike://127.0.0.1:3000/test."
        )
    return Location(url, prefix, encryption_keys())


@contextmanager
def opened(
    url: str | None, prefix: str, graph_name: str | None = None, *, or_memories: bool = False
) -> Iterator[Histories]:
    here = location(url, prefix)
    if not (or_memories and here.has_store()):
        here.with_saver()
    graph = graph_named(graph_name) if graph_name else None
    with (
        here.saver(serde_of(graph) if graph else InertSerializer(), KEPT_TTLS) as saver,
        needing_graph(),
    ):
        yield Histories(saver, graph.copy({"checkpointer": saver}) if graph else None)


@contextmanager
def needing_graph() -> Iterator[None]:
    """Name the cure for values that only the application's serde can read."""
    try:
        yield
    except UnreadableError as error:
        if isinstance(error.__cause__, UsageError):
            error.args = (f"{error} Pass --graph module:name, whose checkpointer has them.",)
        raise


def confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise UsageError("There is no terminal to ask on. Pass --yes, or --dry-run to look first.")
    typer.confirm(question, abort=True, err=True)
