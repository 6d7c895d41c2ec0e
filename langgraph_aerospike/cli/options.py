"""The options that commands share, and the saver that they describe."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Annotated, Any

import typer
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike.cli.keys import encryption_keys
from langgraph_aerospike.cli.parsing import graph_named
from langgraph_aerospike.diagnosis import prefixes_in_use
from langgraph_aerospike.engines.url import EmbeddedAddress, parse_url
from langgraph_aerospike.errors import NotFoundError, UnreadableError, UsageError
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.timetravel.history import History
from langgraph_aerospike.timetravel.inert import InertSerializer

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
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would go, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Where = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Metadata to match.")]
Since = Annotated[str | None, typer.Option(help='Last written since: yesterday, "3 days ago".')]
ThreadIds = Annotated[list[str] | None, typer.Argument(metavar="THREAD", help="By default, all.")]
OTHER_URLS = (
    "embedded:///backup.db, aerospike://host/namespace, postgresql://... or sqlite:///file.db"
)
OtherUrl = Annotated[str, typer.Argument(help=OTHER_URLS)]
Reference = Annotated[
    str, typer.Argument(metavar="REF", help="thread, thread@step or thread@short-id")
]


def existing_url(url: str | None) -> str:
    """Check the URL without creating the file that a typo in it would name."""
    address = parse_url(required_url(url))
    if isinstance(address, EmbeddedAddress) and not os.path.exists(address.path or ""):
        raise NotFoundError(f"There is no database file {address.path or ''!r}. Check the URL.")
    return required_url(url)


def required_url(url: str | None) -> str:
    if not url:
        raise UsageError(
            "Name the server with --url or AEROSPIKE_URL: aerospike://127.0.0.1:3000/test."
        )
    return url


def saver_at(
    url: str, prefix: str, serde: SerializerProtocol, ttl: timedelta | None = None
) -> AerospikeSaver:
    return AerospikeSaver.from_conn_string(
        url, prefix=prefix, serde=serde, ttl=ttl, encryption_keys=encryption_keys()
    )


@contextmanager
def receiving_saver(
    url: str, prefix: str, serde: SerializerProtocol, ttl: timedelta | None = None
) -> Iterator[AerospikeSaver]:
    with saver_at(url, prefix, serde, ttl) as saver:
        # This raises if stored threads need a key, so that none joins them unencrypted.
        saver.threads(limit=0)
        yield saver


def serde_of(graph: Any) -> Any:
    return getattr(getattr(graph, "checkpointer", None), "serde", None) or JsonPlusSerializer()


@contextmanager
def opened(
    url: str | None, prefix: str, graph_name: str | None = None, *, ttl: timedelta | None = None
) -> Iterator[History]:
    url = existing_url(url)
    # Opening a saver would create indexes for a mistyped prefix.
    if prefix not in (known := prefixes_in_use(url)):
        hint = f"Pass --prefix with one of: {', '.join(known)}." if known else "Check the URL."
        raise NotFoundError(f"Nothing is stored under the prefix {prefix!r}. {hint}")
    graph = graph_named(graph_name) if graph_name else None
    serde = serde_of(graph) if graph else InertSerializer()
    with saver_at(url, prefix, serde, ttl) as saver:
        try:
            yield History(saver, graph.copy({"checkpointer": saver}) if graph else None)
        except UnreadableError as error:
            if isinstance(error.__cause__, UsageError):
                error.args = (f"{error} Pass --graph module:name, whose checkpointer has them.",)
            raise


def confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise UsageError("There is no terminal to ask on. Pass --yes, or --dry-run to look first.")
    typer.confirm(question, abort=True, err=True)
