"""The commands that finish cut-off runs, settle their steps in doubt, and check a deploy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from langgraph_aerospike.cli import output, views
from langgraph_aerospike.cli.options import Json, NeededGraph, Prefix, Url, opened
from langgraph_aerospike.errors import SaverError, UsageError
from langgraph_aerospike.options import DEFAULT_PREFIX
from langgraph_aerospike.presentation import counted, typed
from langgraph_aerospike.runs import GuardedGraph, for_tools

commands = typer.Typer()


@commands.command()
def recover(
    graph: NeededGraph, url: Url = None, prefix: Prefix = DEFAULT_PREFIX, as_json: Json = False
) -> None:
    """Finish the graph's runs that were cut off. Exit with 1 if any needs a person."""
    with _guarded(url, prefix, graph) as guarded, output.progress("Recovering") as progress:
        report = guarded.recover(on_progress=progress)
    (output.print_json if as_json else views.recovery)(report)
    raise typer.Exit(int(bool(report.in_doubt or report.failed)))


@commands.command()
def settle(
    thread_id: Annotated[str, typer.Argument(metavar="THREAD")],
    graph: NeededGraph,
    result: Annotated[
        str | None,
        typer.Option(
            "--happened", metavar="RESULT", help="It did, with this result: JSON, or text."
        ),
    ] = None,
    runs: Annotated[bool, typer.Option("--run", help="It did not, so run it.")] = False,
    step: Annotated[str | None, typer.Option(help="Its id or name, if there are several.")] = None,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: Json = False,
) -> None:
    """Say whether a step in doubt had its effect. Once none is left, the run goes on."""
    if runs == (result is not None):
        raise UsageError("Pass --happened RESULT if the step had its effect, or --run if not.")
    given = None if result is None else typed.json_or_text(result)
    with _guarded(url, prefix, graph) as guarded, output.progress("Running"):
        try:
            info = guarded.settle(thread_id, happened=not runs, result=given, step=step)
        except SaverError:
            raise
        except Exception as error:
            output.say(f"It is settled, and the run then failed: {error!r}", "red", errors=True)
            raise typer.Exit(1) from error
    if as_json:
        output.print_json({"status": info.status, "in_doubt": info.in_doubt})
    else:
        output.say(f"Settled. Thread {thread_id!r} is {info.status.replace('_', ' ')}.")
        views.doubts(info.in_doubt)
        if info.fork_state == "held" and not info.in_doubt:
            output.say("It is the fork of a rebase. Repeat that to go on.")


@commands.command()
def check(
    graph: NeededGraph, url: Url = None, prefix: Prefix = DEFAULT_PREFIX, as_json: Json = False
) -> None:
    """Say what this graph would break in the threads that are not done. Exit with 1 if anything."""
    with opened(url, prefix, graph) as histories, output.progress("Checking") as progress:
        misfits = for_tools(histories.graph).check(on_progress=progress)
    if as_json:
        output.print_json(misfits)
    else:
        for misfit in misfits:
            output.say(f"{misfit.thread_id}: {misfit.reason}")
        broken = counted(len({misfit.thread_id for misfit in misfits}), "thread")
        output.say(f"This graph would break {broken}." if misfits else "Every open thread fits.")
    raise typer.Exit(int(bool(misfits)))


@contextmanager
def _guarded(url: str | None, prefix: str, name: str) -> Iterator[GuardedGraph]:
    with opened(url, prefix, name) as histories:
        if not isinstance(histories.graph, GuardedGraph):
            raise UsageError(f"--graph {name} has no guard. Name what guard() returns.")
        yield histories.graph
