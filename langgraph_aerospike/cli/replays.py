"""The command that asks whether today's graph would have changed stored conversations."""

import gc
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated

import typer

from langgraph_aerospike.cli import output, views
from langgraph_aerospike.cli.options import (
    Grep,
    Json,
    Limit,
    Live,
    NeededGraph,
    Prefix,
    Since,
    Statuses,
    Until,
    Url,
    Where,
    opened,
)
from langgraph_aerospike.errors import NotFoundError, UnavailableError, UsageError
from langgraph_aerospike.options import DEFAULT_PREFIX
from langgraph_aerospike.presentation import counted, typed
from langgraph_aerospike.reports import ReplayReport, ThreadInfo
from langgraph_aerospike.runs import for_tools
from langgraph_aerospike.runtime import follow
from langgraph_aerospike.timetravel import Histories, Phrase, Reach, replay_of

commands = typer.Typer()
_THREADS_AT_ONCE = 200


@commands.command()
def replay(
    graph: NeededGraph,
    refs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[REF]...", help="By default, the graph's threads that match."),
    ] = None,
    live: Live = None,
    since: Since = None,
    until: Until = None,
    where: Where = None,
    status: Statuses = None,
    interrupted: Annotated[
        bool, typer.Option("--interrupted", help="Waiting for a person.")
    ] = False,
    forks: Annotated[
        bool, typer.Option("--forks", help="Include the threads that are forks.")
    ] = False,
    grep: Grep = None,
    limit: Limit = 0,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: Json = False,
) -> None:
    """Run stored threads through today's graph. Exit with 1 unless all go the same way."""
    if refs and any((since, until, where, status, interrupted, forks, grep)):
        raise UsageError("Name threads or give filters, not both.")
    names, phrase = typed.names(live), None if grep is None else Phrase(grep)
    conditions = {**typed.interval(since, until), "forks": forks}
    same, others = 0, []
    with opened(url, prefix, graph) as histories, output.progress("Replaying") as progress:
        # Otherwise each full collection walks all that was imported.
        gc.freeze()
        if refs:
            reports: Iterable[ReplayReport] = (follow(replay_of(histories, r, names)) for r in refs)
        else:
            Reach(histories.graph).require(names)
            found = histories.search(
                typed.filters(where),
                _THREADS_AT_ONCE,
                None,
                None,
                interrupted=interrupted or None,
                status=typed.statuses(status),
                **conditions,
            )
            reports = islice(_replayed(histories, found, phrase, names), limit or None)
        for done, report in enumerate(reports, 1):
            progress(done, max(limit, len(refs or ()), done + 1))
            same += report.same
            others += [] if report.same else [report]
            if not (as_json or report.same):
                views.replay(report)
    failed = sum(bool(report.problem) for report in others)
    if as_json:
        output.print_json({"same": same, "not_same": others})
    else:
        total, changed = counted(same + len(others), "thread"), len(others) - failed
        output.say(
            f"Replayed {total}: {same:,} the same, {changed:,} changed, {failed:,} not replayable."
        )
    if not (same or others):
        # In CI, a filter that matches nothing would pass for a graph that changes nothing.
        raise NotFoundError("No thread of this graph matches, so nothing was replayed.")
    raise typer.Exit(int(bool(others)))


def _replayed(
    histories: Histories, found: Iterable[ThreadInfo], phrase: Phrase | None, live: list[str]
) -> Iterator[ReplayReport]:
    name = for_tools(histories.graph).guard_options.name
    for info in found:
        try:
            history = histories.head_of(info.thread_id)
            is_own = (
                history
                and not history.has_foreign_graph()
                and (not name or info.graph in (None, name))
            )
            if history and is_own and (phrase is None or any(history.mentions(phrase))):
                yield follow(replay_of(histories, history.config, live))
        except UnavailableError:
            raise
        except Exception as error:
            yield ReplayReport(info.thread_id, False, problem=f"{type(error).__name__}: {error}")
