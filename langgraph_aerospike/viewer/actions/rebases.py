"""Running a rebase, letting one of its held steps go on, and making it live."""

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from langgraph_aerospike.errors import ConflictError
from langgraph_aerospike.presentation import counted
from langgraph_aerospike.reports import Effect
from langgraph_aerospike.runtime import afollow, follow
from langgraph_aerospike.timetravel import Promotion, Rebase
from langgraph_aerospike.viewer.actions import events, runs
from langgraph_aerospike.viewer.display.answer_forms import AnswerForm
from langgraph_aerospike.viewer.links import Fields, url
from langgraph_aerospike.viewer.pages.corrections import report_of
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site

Watcher = Callable[[str, str], object]


async def watched(
    site: Site,
    rebase_with: Callable[[Watcher], Rebase],
    once_forked: Callable[[], object] = lambda: None,
) -> Response:
    """Show the fork while it runs, and then what needs a person, if anything does."""

    async def work(tell: runs.Tell) -> dict[str, str]:
        def watcher(fork_id: str, step: str) -> None:
            if not step:
                once_forked()
            tell({"running": step, **({} if step else {"location": url("thread", id=fork_id)})})

        # It runs the graph as the application does: on a loop of its own, if that is async.
        report = await asyncio.to_thread(lambda: follow(rebase_with(watcher).run()))
        if report.held:
            notice = f"{counted(len(report.held), 'step')} held for you to decide."
        else:
            notice = await asyncio.to_thread(runs.outcome, site, report.thread_id)
        has_news = report.held or report.orphaned or report.ran or report.turns_carried
        location = {"location": url("rebase", id=report.thread_id)} if has_news else {}
        return {"notice": notice, **location}

    return await runs.watched(work)


def allow_dialog(site: Site, query: Fields) -> Response:
    held, info = _held(site, query), site.existing(query["id"])
    form = _form(site, held)
    return render(site, "dialogs/allow.html", query=query, info=info, held=held, form=form)


async def allow(site: Site, query: Fields, form: Fields) -> Response:
    """With no step named, the rebase only goes on, as it has to after new turns."""
    held, leave = await asyncio.to_thread(_held, site, query), dict[str, Any]()
    if asked := _form(site, held):
        leave["answers"] = {held[0].id: asked.read(form)}
    elif held:
        leave["allow"] = held
    else:
        leave["carries"] = True
    return await watched(
        site, lambda watcher: Rebase.of_fork(site.histories, query["id"], watcher=watcher, **leave)
    )


def promote_dialog(site: Site, query: Fields) -> Response:
    report, info = report_of(site, query.required("id")), site.existing(query["id"])
    original = site.existing(info.forked_from or "")
    return render(site, "dialogs/promote.html", query=query, info=original, report=report)


async def promote(site: Site, query: Fields, form: Fields) -> Response:
    await asyncio.to_thread(site.require_graph_of, query.required("id"))
    fork = await asyncio.to_thread(site.existing, query["id"])
    if fork.fork_state == "ready" and await asyncio.to_thread(
        site.histories.has_gone_on_since, fork
    ):
        notice = "It is not live yet, because the original has gone on. Press Go on first."
        return events.done(notice, url("rebase", id=fork.thread_id))
    report = await afollow(Promotion(site.histories, query["id"]).run())
    notice = "It is live. The old conversation stays as a branch."
    if skipped := report.memories_skipped:
        notice += f" Left as they were, being newer: {counted(len(skipped), 'memory', 'memories')}."
    return events.done(notice, url("thread", id=report.thread_id))


def _held(site: Site, query: Fields) -> list[Effect]:
    """Return the steps that the link names, with spaces between their ids."""
    held = {one.id: one for one in report_of(site, query.required("id")).held}
    if not held.keys() >= {*(named := query["step"].split())}:
        raise ConflictError("That step is no longer held. Load the page again.")
    return [held[name] for name in named]


def _form(site: Site, held: list[Effect]) -> AnswerForm | None:
    is_question = held and held[0].kind == "question"
    return AnswerForm(held[0].arguments, None, site.tools) if is_question else None
