"""The command that serves the viewer."""

import threading
import webbrowser
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Annotated, Any

import typer

from langgraph_aerospike.cli import output
from langgraph_aerospike.cli.memories import opened_store
from langgraph_aerospike.cli.options import Prefix, Url, opened, required_url, saver_at
from langgraph_aerospike.diagnosis import prefixes_in_use
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.saver import DEFAULT_PREFIX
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

    def announce(link: str) -> None:
        output.say(f"The viewer is {'writable' if writable else 'read-only'}. Ctrl-C stops it.")
        output.say(link, "bold")
        if opens:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

    with opened(url, prefix, graph) as history, _store(url, prefix, history.graph) as store:
        places = [resolve(history.saver, ref) for ref in refs or ()]
        page = links.first_page([thread.ref(checkpoint) for thread, checkpoint in places])
        # Each write sets its thread's ttl, so each change opens a saver with the one it has.
        open_writer = partial(saver_at, url, prefix, history.saver.serde) if writable else None
        loopback.serve(Site(history.saver, history.graph, store, open_writer), port, page, announce)


def _store(url: str, prefix: str, graph: Any) -> AbstractContextManager[AerospikeStore | None]:
    """Open the prefix's memories, if it has any, with the embedding model of the graph's store."""
    if prefix not in prefixes_in_use(url, of_stores=True):
        return nullcontext()
    if index := getattr(getattr(graph, "store", None), "index_config", None):
        return opened_store(url, prefix, {"dims": index["dims"], "embed": index["embed"]})
    return opened_store(url, prefix)
