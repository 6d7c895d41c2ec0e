"""What a replay, a rebase and a promotion found and did."""

import shlex

from langgraph_aerospike.cli.output import say
from langgraph_aerospike.presentation import (
    TERMINAL,
    counted,
    difference,
    effect_text,
    in_full,
    told,
)
from langgraph_aerospike.reports import PromotionReport, RebaseReport, ReplayReport

_LONGEST = 300


def replay(report: ReplayReport) -> None:
    if report.problem:
        say(f"{report.thread_id}: not replayable. {report.problem}", "yellow")
        return
    say(f"{report.thread_id}: {difference(report)} ({report.diverged_at})", "red")
    for label, value in (("recorded", report.recorded), ("got", report.got)):
        say(f"    {label:9}{TERMINAL.cut(told(value), _LONGEST)}")


def rebase(report: RebaseReport) -> None:
    left = f", and {report.turns_left:,} to go" * bool(report.turns_left)
    say(
        f"Fork {report.thread_id!r} has {counted(report.turns_carried, 'later turn')} carried "
        f"over{left}."
    )
    effects(report)
    if not report.held:
        say(f"To make it live: promote {shlex.quote(report.thread_id)}", "dim")


def effects(report: RebaseReport) -> None:
    for label, style, found in (
        ("reused", "", report.reused),
        ("ran", "", report.ran),
        ("orphaned", "red", report.orphaned),
    ):
        for effect in found:
            call, result = TERMINAL.cut(effect_text(effect), _LONGEST), in_full(effect.result)
            say(f"{label:9}{call} -> {TERMINAL.cut(result, _LONGEST)}", style)
    for effect in report.held:
        say(f"held     {TERMINAL.cut(effect_text(effect), _LONGEST)}", "yellow")
        if effect.ref:
            say(f"         The original may have done this already, at {effect.ref}", "red")
        option = (
            f"--answer {effect.id}=VALUE" if effect.kind == "question" else f"--allow {effect.id}"
        )
        if effect.kind == "node":
            option += f", or with --live {shlex.quote(effect.name)} if it has no effect outside"
        say(f"         To go on, repeat the command with {option}", "dim")


def promotion(report: PromotionReport) -> None:
    say(
        f"Thread {report.thread_id!r} now has the fork's branch. The old one ends at "
        f"{report.old_head}."
    )
    for labels, key in report.memories_written:
        say(f"Wrote the memory {'.'.join(labels)} {key}.")
    for labels, key in report.memories_skipped:
        say(f"Left the memory {'.'.join(labels)} {key}, which has changed since.", "yellow")
