"""Letting a thread go on: with the answer to its question, or from where it stopped."""

import json
from typing import Any

from langgraph.types import Command
from starlette.responses import Response

from langgraph_aerospike.errors import ConflictError
from langgraph_aerospike.presentation import PAGE, plain
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.timetravel import field_of
from langgraph_aerospike.viewer.actions import runs
from langgraph_aerospike.viewer.display.answer_forms import AnswerForm
from langgraph_aerospike.viewer.display.labels import version_of
from langgraph_aerospike.viewer.links import Fields
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site

_LONGEST_SHOWN = 200_000


def answer_dialog(site: Site, query: Fields) -> Response:
    site.require_graph_of(query.required("id"))
    info = site.existing(query["id"])
    form = _form(site, info, query.required("question"))
    whole = json.dumps(plain(form.question), indent=2, ensure_ascii=False)
    return render(
        site,
        "dialogs/answer.html",
        query=query,
        info=info,
        form=form,
        whole=PAGE.cut(whole, _LONGEST_SHOWN),
        seen=version_of(info),
    )


async def answer(site: Site, query: Fields, form: Fields) -> Response:
    def resumption() -> Command[Any]:
        asked = _form(site, _as_seen(site, query["id"], form["seen"]), query["question"])
        return Command(resume={query["question"]: asked.read(form)})

    return await runs.watched_run(site, query.required("id"), resumption)


def run_dialog(site: Site, query: Fields) -> Response:
    site.require_graph_of(query.required("id"))
    info = site.existing(query["id"])
    head, _ = site.history(info.thread_id).step()
    return render(
        site, "dialogs/run.html", query=query, info=info, head=head, seen=version_of(info)
    )


async def run(site: Site, query: Fields, form: Fields) -> Response:
    def no_input() -> None:
        _as_seen(site, query["id"], form["seen"])

    return await runs.watched_run(site, query.required("id"), no_input)


def _as_seen(site: Site, thread_id: str, seen: str) -> ThreadInfo:
    if version_of(info := site.existing(thread_id)) != seen:
        raise ConflictError(
            "The thread has gone on since you opened this, so nothing was run. Close this, and "
            "look at it again."
        )
    return info


def _form(site: Site, info: ThreadInfo, question_id: str) -> AnswerForm:
    for asked in info.interrupts:
        if field_of(asked, "id") == question_id:
            return AnswerForm(
                field_of(asked, "value"), field_of(asked, "response_schema"), site.tools
            )
    raise ConflictError("That question is no longer open. Load the page again.")
