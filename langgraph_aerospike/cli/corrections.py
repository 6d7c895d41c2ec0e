"""The commands that fork a thread, carry a correction through it, and make that live."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from langgraph_aerospike.cli import output, views
from langgraph_aerospike.cli.options import (
    Graph,
    Json,
    Live,
    NeededGraph,
    Prefix,
    Reference,
    Url,
    opened,
)
from langgraph_aerospike.errors import SaverError, UsageError
from langgraph_aerospike.options import DEFAULT_PREFIX
from langgraph_aerospike.presentation import plain, typed
from langgraph_aerospike.runtime import follow
from langgraph_aerospike.timetravel import (
    Histories,
    LogEntry,
    Promotion,
    Rebase,
    RebaseRequest,
    harmless_steps,
    with_last_message,
)

commands = typer.Typer()

Correction = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="JSON or text, which the key's reducer takes."),
]
Edit = Annotated[
    str | None, typer.Option(metavar="TEXT", help="A new text for that step's last message.")
]
AsNode = Annotated[str | None, typer.Option(help="The node that the correction comes from.")]
Allowed = Annotated[
    list[str] | None, typer.Option(metavar="STEP", help="A held step to run, by its id or name.")
]
Answers = Annotated[
    list[str] | None, typer.Option("--answer", metavar="ID=VALUE", help="For a held question.")
]


@commands.command()
def fork(
    ref: Reference,
    new: Annotated[str, typer.Option("--as", metavar="NEW", help="The id of the new thread.")],
    values: Correction = None,
    edit: Edit = None,
    as_node: AsNode = None,
    run: Annotated[
        bool, typer.Option("--run", help="Finish that turn there. `rebase` has the later ones too.")
    ] = False,
    live: Live = None,
    allow: Allowed = None,
    answers: Answers = None,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """Copy what led to a checkpoint into a new thread. The original is not touched."""
    given, report = typed.assignments(values), None
    if (given or edit is not None or as_node or run) and not graph:
        raise UsageError(
            "--set, --edit, --as-node and --run go through the graph. Pass --graph module:name."
        )
    if (live or allow or answers) and not run:
        raise UsageError("--live, --allow and --answer are for the run. Pass --run too.")
    with opened(url, prefix, graph) as histories:
        correction = _correction(histories, ref, given, edit)
        if run:
            names = [*harmless_steps(histories.graph), *typed.names(live)]
            request = RebaseRequest(
                ref,
                correction,
                names,
                typed.names(allow),
                new,
                as_node,
                typed.assignments(answers),
                carries=False,
            )
            with _running(f"The fork {new!r}"):
                report = follow(Rebase(histories, request).run())
            config = histories[{"configurable": {"thread_id": new}}].config_to_go_on()
        else:
            config = histories[ref].fork(correction, as_node, new).make()
        entry, _ = histories[{"configurable": {"thread_id": new}}].step()
    if as_json:
        output.print_json({**plain(entry), "config": config, **({"run": report} if run else {})})
    else:
        output.say(f"Forked {ref} as {entry.ref}, which {_status(entry)}.")
        if report:
            views.effects(report)
    raise typer.Exit(int(any(step.kind != "question" for step in report.held)) if report else 0)


@commands.command()
def rebase(
    ref: Reference,
    graph: NeededGraph,
    values: Correction = None,
    edit: Edit = None,
    new: Annotated[
        str | None, typer.Option("--as", metavar="NEW", help="The id of the fork.")
    ] = None,
    as_node: AsNode = None,
    live: Live = None,
    allow: Allowed = None,
    answers: Answers = None,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: Json = False,
) -> None:
    """Correct a past step in a fork, and carry the later turns over. Exit with 1 if held."""
    with opened(url, prefix, graph) as histories:
        correction = _correction(histories, ref, typed.assignments(values), edit)
        given = typed.assignments(answers)
        request = RebaseRequest(
            ref, correction, typed.names(live), typed.names(allow), new, as_node, given
        )
        with _running("The fork"):
            report = follow(Rebase(histories, request).run())
    (output.print_json if as_json else views.rebase)(report)
    raise typer.Exit(int(bool(report.held)))


@commands.command()
def promote(
    fork_id: Annotated[str, typer.Argument(metavar="FORK")],
    graph: NeededGraph,
    drops_turns: Annotated[
        bool, typer.Option("--drop-turns", help="Also if the fork lacks later turns.")
    ] = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: Json = False,
) -> None:
    """Make a fork the live conversation of its original. The old head stays as a branch."""
    with opened(url, prefix, graph) as histories:
        report = follow(Promotion(histories, fork_id, drops_turns=drops_turns).run())
    (output.print_json if as_json else views.promotion)(report)


def _correction(
    histories: Histories, ref: str, given: dict[str, Any], edit: str | None
) -> dict[str, Any] | None:
    if edit is None:
        return given or None
    history = histories[ref]
    edited = with_last_message(history.frame(), history.graph, edit)
    if given.keys() & edited.keys():
        raise UsageError("--edit and --set both change the messages. Use one of them.")
    return given | edited


@contextmanager
def _running(fork: str) -> Iterator[None]:
    try:
        with output.progress("Running"):
            yield
    except SaverError:
        raise
    except Exception as error:
        failure = (
            f"{fork} was made, and its run failed: {error!r}. The same command goes on with it."
        )
        output.say(failure, "red", errors=True)
        raise typer.Exit(1) from error


def _status(entry: LogEntry) -> str:
    if not entry.next:
        return "has ended"
    return "waits for an answer" if entry.interrupts else f"goes on with {', '.join(entry.next)}"
