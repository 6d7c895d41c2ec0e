"""The commands that remove data, protect it, and check the server."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated

import typer

from langgraph_aerospike.cli import output, views
from langgraph_aerospike.cli.options import (
    DryRun,
    Graph,
    Json,
    Prefix,
    Url,
    Where,
    Yes,
    confirm,
    location,
    opened,
)
from langgraph_aerospike.errors import NotFoundError, UsageError
from langgraph_aerospike.locations import diagnose
from langgraph_aerospike.options import DEFAULT_PREFIX
from langgraph_aerospike.presentation import counted, typed
from langgraph_aerospike.reports import CleanupReport, Progress
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.store import AerospikeStore

commands = typer.Typer()
ThreadIds = Annotated[list[str], typer.Argument(metavar="THREAD...")]
Work = Callable[[bool, Progress], list[CleanupReport]]
_NAMES_SHOWN = 10


def _destroy(work: Work, verb: str, dry_run: bool, yes: bool, as_json: bool) -> None:
    report = _once_agreed(work, verb, dry_run, yes)
    if as_json:
        output.print_json(report)
    else:
        output.say(_told(report, _opening(verb, dry_run)))


def _opening(verb: str, dry_run: bool) -> str:
    return f"Would {verb}" if dry_run else f"{verb.capitalize()}d"


def _once_agreed(work: Work, verb: str, dry_run: bool, yes: bool) -> CleanupReport:
    """Plan, ask, and only then act."""

    def run(*, dry: bool) -> CleanupReport:
        with output.progress("Looking" if dry else "Removing") as progress:
            parts = work(dry, progress)
        return CleanupReport(
            dry,
            [name for part in parts for name in part.threads],
            sum(part.checkpoints for part in parts),
            sum(part.records for part in parts),
            [name for part in parts for name in part.pinned],
        )

    if not (dry_run or yes):
        plan = run(dry=True)
        if plan.threads or plan.records:
            output.say(_told(plan, f"This will {verb}"), errors=True)
            confirm("Go on?")
    return run(dry=dry_run)


def _told(report: CleanupReport, opening: str) -> str:
    def names(ids: list[str]) -> str:
        rest = len(ids) - _NAMES_SHOWN
        return ", ".join(map(repr, ids[:_NAMES_SHOWN])) + (
            f" and {rest:,} more" if rest > 0 else ""
        )

    if report.threads:
        text = (
            f"{opening} {report.checkpoints:,} checkpoint(s) of {len(report.threads):,} thread(s): "
        )
        text += names(report.threads) + "."
    else:
        text = (
            f"{opening} {report.records:,} unused record(s)."
            if report.records
            else "Nothing to remove."
        )
    return text + (f" Pinned, and so kept: {names(report.pinned)}." if report.pinned else "")


def _each(saver: AerospikeSaver, thread_ids: list[str], strategy: str, keep: int | None) -> Work:
    thread_ids = list(dict.fromkeys(thread_ids))
    stored = saver.prune(thread_ids, strategy="delete", dry_run=True).threads
    if unknown := [repr(name) for name in thread_ids if name not in stored]:
        raise NotFoundError(f"There is no thread {', '.join(unknown)}. Nothing was changed.")

    def work(dry: bool, progress: Progress) -> list[CleanupReport]:
        reports = []
        for done, name in enumerate(thread_ids, 1):
            reports.append(saver.prune([name], strategy=strategy, keep_last=keep, dry_run=dry))
            progress(done, len(thread_ids))
        return reports

    return work


def _by_digest(saver: AerospikeSaver, digest: str) -> Work:
    return lambda dry, _: [saver.delete_damaged(digest, dry_run=dry)]


@commands.command()
def prune(
    thread_ids: ThreadIds,
    keep_last: Annotated[int, typer.Option(min=1, help="Checkpoints to keep.")] = 1,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: Json = False,
) -> None:
    """Remove old checkpoints, keeping all that the newest ones need."""
    with opened(url, prefix) as histories:
        _destroy(
            _each(histories.saver, thread_ids, "keep_latest", keep_last),
            "prune",
            dry_run,
            yes,
            as_json,
        )


@commands.command()
def delete(
    thread_ids: Annotated[list[str] | None, typer.Argument(metavar="[THREAD...]")] = None,
    older_than: Annotated[
        str | None, typer.Option(help='Idle since: 30d, "6 months ago", a date.')
    ] = None,
    where: Where = None,
    digest: Annotated[
        str | None, typer.Option(help="A damaged thread, by the digest that its error names.")
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """Delete threads by id, or by age and metadata, which spares pinned ones."""
    if [bool(thread_ids), bool(older_than or where), bool(digest)].count(True) != 1:
        raise UsageError(
            "Name the threads, give a --digest, or choose them with --older-than and --where; "
            "not both."
        )
    cutoff = typed.moment(older_than)
    if where and location(url, prefix).has_any_memory():
        # Someone who erases a customer must not take the threads for all that is stored.
        output.warn(
            "Memories are not threads, and this deletes none. `memories list` shows their "
            "namespaces, and `memories delete NAMESPACE` deletes one with all below it."
        )
    with opened(url, prefix, graph) as histories:
        saver = histories.saver

        def matching(dry: bool, progress: Progress) -> list[CleanupReport]:
            return [
                saver.delete_threads(
                    older_than=cutoff, filter=wanted, dry_run=dry, on_progress=progress
                )
                for wanted in typed.filters(where)
            ]

        work = _each(saver, thread_ids, "delete", None) if thread_ids else matching
        work = _by_digest(saver, digest) if digest else work
        _destroy(work, "delete", dry_run, yes, as_json)


@contextmanager
def _saver_and_store(
    url: str | None, prefix: str
) -> Iterator[tuple[AerospikeSaver | None, AerospikeStore | None]]:
    """Open whichever of the two the application uses."""
    here = location(url, prefix)
    has_store = here.has_store()
    has_saver = not has_store or here.has_saver()
    with ExitStack() as stack:
        yield (
            stack.enter_context(opened(url, prefix)).saver if has_saver else None,
            stack.enter_context(here.store()) if has_store else None,
        )


@commands.command()
def sweep(
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: Json = False,
) -> None:
    """Free the records that crashes and server restarts left behind, and expired memories."""
    with _saver_and_store(url, prefix) as (saver, store):

        def work(dry: bool, progress: Progress) -> list[CleanupReport]:
            reports = [saver.sweep(dry_run=dry, on_progress=progress)] if saver else []
            freed = store.sweep(dry_run=dry, on_progress=progress) if store else 0
            return [*reports, CleanupReport(dry, records=freed)]

        report = _once_agreed(work, "free", dry_run, yes)
        # These need no consent: nothing can read them, and any write would free them too.
        expired = store.sweep_ttl(dry_run=dry_run) if store else 0
    opening = _opening("free", dry_run)
    if as_json:
        output.print_json({**vars(report), **({"expired_memories": expired} if store else {})})
        return
    if report.records or report.threads or not expired:
        output.say(_told(report, opening))
    if expired:
        output.say(f"{opening} {counted(expired, 'memory', 'memories')} that had expired.")


@commands.command()
def rekey(url: Url = None, prefix: Prefix = DEFAULT_PREFIX, as_json: Json = False) -> None:
    """Bring threads and memories to the first of AEROSPIKE_ENCRYPTION_KEYS, and to this format."""
    with _saver_and_store(url, prefix) as (saver, store), output.progress("Rekeying") as progress:
        changed = {"threads": saver.rekey(on_progress=progress) if saver else 0}
        if store:
            changed["namespaces"] = store.rekey(on_progress=progress)
    if as_json:
        output.print_json(changed)
    else:
        memories = f" and {changed['namespaces']:,} namespace(s) of memories" if store else ""
        output.say(f"Changed {changed['threads']:,} thread(s){memories}. All are now up to date.")


def _set_pins(
    thread_ids: list[str], url: str | None, prefix: str, as_json: bool, *, pinned: bool
) -> None:
    with opened(url, prefix) as histories:
        for name in thread_ids:
            (histories.saver.pin if pinned else histories.saver.unpin)(name)
            if not as_json:
                output.say(f"{'Pinned' if pinned else 'Unpinned'} {name!r}.")
    if as_json:
        output.print_json({"threads": thread_ids, "pinned": pinned})


@commands.command()
def pin(
    thread_ids: ThreadIds, url: Url = None, prefix: Prefix = DEFAULT_PREFIX, as_json: Json = False
) -> None:
    """Exempt threads from expiry and from deletion by age."""
    _set_pins(thread_ids, url, prefix, as_json, pinned=True)


@commands.command()
def unpin(
    thread_ids: ThreadIds, url: Url = None, prefix: Prefix = DEFAULT_PREFIX, as_json: Json = False
) -> None:
    """Let threads expire again."""
    _set_pins(thread_ids, url, prefix, as_json, pinned=False)


@commands.command()
def doctor(url: Url = None, prefix: Prefix = DEFAULT_PREFIX, as_json: Json = False) -> None:
    """Check that the server is fit for the saver and the store. Changes nothing."""
    found = diagnose(location(url, prefix).existing().url, prefix)
    (output.print_json if as_json else views.findings)(found)
    if any(finding.status == "failed" for finding in found):
        raise typer.Exit(1)
