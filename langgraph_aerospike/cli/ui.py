"""The command that serves the viewer."""

import threading
import webbrowser
from contextlib import ExitStack
from typing import Annotated

import typer

from langgraph_aerospike.cli import application, output
from langgraph_aerospike.cli.options import Prefix, Url, location, opened
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.options import DEFAULT_PREFIX
from langgraph_aerospike.store import AerospikeStore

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
    from langgraph_aerospike.viewer import Site, first_page, serve

    if len(refs or ()) > 2:
        raise UsageError("Give one REF to open it, or two to compare them.")
    here = location(url, prefix)

    def announce(link: str) -> None:
        output.say(f"The viewer is {'writable' if writable else 'read-only'}. Ctrl-C stops it.")
        output.say(link, "bold")
        if opens:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

    with opened(url, prefix, graph, or_memories=True) as histories, ExitStack() as stack:
        saver, compiled = histories.saver, histories.graph
        page = first_page([histories[ref].ref for ref in refs or ()])
        index = application.index_of(getattr(compiled, "store", None))
        found: list[AerospikeStore] = []

        def store() -> AerospikeStore | None:
            """Opening one would make its indexes, so this waits until the application has."""
            if not found and here.has_store():
                found.append(stack.enter_context(here.store(index)))
            return found[0] if found else None

        serve(Site(saver, compiled, store, writable), port, page, announce)
