"""What recovery did, and the steps that it left to a person."""

import shlex
from collections.abc import Sequence

from langgraph_aerospike.cli.output import say
from langgraph_aerospike.cli.views.steps import local_time
from langgraph_aerospike.presentation import TERMINAL, call_text
from langgraph_aerospike.reports import Doubt, RecoveryReport


def recovery(report: RecoveryReport) -> None:
    for thread_id in report.resumed:
        say(f"resumed   {thread_id}")
    for thread_id in report.failed:
        say(f"failed    {thread_id}: {report.reasons[thread_id]}", "red")
    for thread_id in report.in_doubt:
        say(f"in doubt  {thread_id}", "yellow")
        doubts(report.doubts[thread_id])
    if report.in_doubt:
        name = shlex.quote(report.in_doubt[0])
        say(
            f"Find out, and then run: settle {name} --happened RESULT, or settle {name} --run",
            "dim",
        )
    elif not (report.resumed or report.failed):
        say("No run was cut off.")


def doubts(found: Sequence[Doubt]) -> None:
    for doubt in found:
        say(f"    {doubt_line(doubt)}")


def doubt_line(doubt: Doubt) -> str:
    call = TERMINAL.cut(call_text(doubt.name, doubt.arguments), 300)
    return f"{doubt.kind} {call}, since {local_time(doubt.since)}, --step {doubt.id}"
