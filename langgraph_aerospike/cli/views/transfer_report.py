"""How an import or an export went."""

from collections import defaultdict

from langgraph_aerospike.cli.output import say
from langgraph_aerospike.presentation import counted
from langgraph_aerospike.reports import MemoryTransferReport, TransferReport

_IDS_SHOWN = 5


def transfer(threads: TransferReport, memories: MemoryTransferReport) -> None:
    if threads.dry_run:
        say("A dry run: nothing was changed.")
    say(f"{len(threads.threads):,} thread(s), {threads.checkpoints:,} new checkpoint(s).")
    if threads.deleted:
        say(
            f"Left out {len(threads.deleted):,} thread(s) that were deleted here: "
            f"{_some_of([*map(repr, threads.deleted)])}. Name them, or pass --include-deleted.",
            "yellow",
        )
    if threads.waiting:
        say(
            f"Waiting for an answer, as at the backup: {_some_of([*map(repr, threads.waiting)])}. "
            "Check that none was given since.",
            "yellow",
        )
    _memories(memories)
    alike = defaultdict(list)
    for thread_id, problems in threads.problems.items():
        alike[tuple(problems)].append(repr(thread_id) if thread_id else "unnamed threads")
    for lines, ids in alike.items():
        say("\n  ".join([f"Problems in {_some_of(ids)}:", *lines]), "yellow")


def _memories(report: MemoryTransferReport) -> None:
    if report.memories:
        say(f"{counted(report.memories, 'memory', 'memories')}, {report.new:,} of them new.")
    if report.deleted:
        say(
            f"Left out {counted(report.deleted, 'memory', 'memories')} of namespaces that were "
            "deleted here. --include-deleted brings them, and --memories-under chooses among them.",
            "yellow",
        )
    if report.problems:
        say("\n  ".join(["Problems with memories:", *report.problems]), "yellow")


def _some_of(ids: list[str]) -> str:
    rest = f" and {len(ids) - _IDS_SHOWN:,} more (see --json)" * (len(ids) > _IDS_SHOWN)
    return ", ".join(ids[:_IDS_SHOWN]) + rest
