"""The command that serves the viewer."""

import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Annotated, Any

import typer

from langgraph_aerospike.cli import output
from langgraph_aerospike.cli.keys import encryption_keys
from langgraph_aerospike.cli.options import Prefix, Url, opened, required_url
from langgraph_aerospike.diagnosis import prefixes_in_use
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.saver import DEFAULT_PREFIX, AerospikeSaver
from langgraph_aerospike.store import AerospikeStore
from langgraph_aerospike.timetravel.references import resolve

commands = typer.Typer()


@commands.command()
def ui(
    refs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[REF] [REF]", help="A thread or step to open, or two to compare."),
    ] = None,
    writable: Annotated[
        bool, typer.Option("--writable", help="Allow forking, answering and deleting.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 for any that is free.")] = 3030,
    opens: Annotated[bool, typer.Option("--open", help="Open the link in a browser.")] = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    graph: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="For DeltaChannels, its serde, editing and runs."),
    ] = None,
) -> None:
    """Look through threads, branches and memories in a browser."""
    # Imported late, because the other commands work without the [ui] extra.
    from langgraph_aerospike.viewer import links, loopback
    from langgraph_aerospike.viewer.site import Site

    if len(refs or ()) > 2:
        raise UsageError("Give one REF to open it, or two to compare them.")
    url = required_url(url)
    with opened(url, prefix, graph) as history, _store(url, prefix, history.graph) as store:
        saver = history.saver

        def open_writer(ttl: timedelta | None) -> AerospikeSaver:
            # Each write sets its thread's ttl, so the saver needs the application's.
            return AerospikeSaver.from_conn_string(
                url, prefix=prefix, serde=saver.serde, ttl=ttl, encryption_keys=encryption_keys()
            )

        def announce(link: str) -> None:
            output.say(f"The viewer is {'writable' if writable else 'read-only'}. Ctrl-C stops it.")
            output.say(link, "bold")
            if opens:
                # Some browsers do not return until they are closed.
                threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

        places = [resolve(saver, ref) for ref in refs or ()]
        page = links.first_page([thread.ref(checkpoint) for thread, checkpoint in places])
        site = Site(saver, history.graph, store, open_writer if writable else None)
        loopback.serve(site, port, page, announce)


@contextmanager
def _store(url: str, prefix: str, graph: Any) -> Iterator[AerospikeStore | None]:
    """Open the prefix's memories, if it has any, with the embedding model of the graph's store."""
    if prefix not in prefixes_in_use(url, of_stores=True):
        yield None
        return
    index: Any = getattr(getattr(graph, "store", None), "index_config", None)
    with AerospikeStore.from_conn_string(
        url,
        prefix=prefix,
        index={"dims": index["dims"], "embed": index["embed"]} if index else None,
        encryption_keys=encryption_keys(),
    ) as store:
        yield store
