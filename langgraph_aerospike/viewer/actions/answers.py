"""Letting a thread go on: with the answer to its question, or from where it stopped."""

import json
from hashlib import sha256
from typing import Any

from langgraph.types import Command
from starlette.responses import Response

from langgraph_aerospike.errors import ConflictError, UsageError
from langgraph_aerospike.presentation import PAGE, plain, typed
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.viewer.actions import runs
from langgraph_aerospike.viewer.display import approvals
from langgraph_aerospike.viewer.links import Fields
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site

_LONGEST_SHOWN = 200_000


def answer_dialog(site: Site, query: Fields) -> Response:
    site.require_graph_of(query.required("id"))
    info = site.existing(query["id"])
    question = _question(info, query.required("question"))
    return render(
        site,
        "dialogs/answer.html",
        query=query,
        info=info,
        question=question,
        whole=PAGE.cut(json.dumps(plain(question), indent=2, ensure_ascii=False), _LONGEST_SHOWN),
        seen=_version(info),
    )


async def answer(site: Site, query: Fields, form: Fields) -> Response:
    def resumption() -> Command[Any]:
        question = _question(_as_seen(site, query["id"], form["seen"]), query["question"])
        if form["choice"] in approvals.choices(question):
            value = approvals.answer_for(question, form["choice"], form["reason"].strip())
        else:
            value = _typed_answer(form["answer"])
        return Command(resume={query["question"]: value})

    return await runs.watched_run(site, query.required("id"), resumption)


def run_dialog(site: Site, query: Fields) -> Response:
    site.require_graph_of(query.required("id"))
    info = site.existing(query["id"])
    head, _ = site.history(info.thread_id).step()
    return render(site, "dialogs/run.html", query=query, info=info, head=head, seen=_version(info))


async def run(site: Site, query: Fields, form: Fields) -> Response:
    def no_input() -> None:
        _as_seen(site, query["id"], form["seen"])

    return await runs.watched_run(site, query.required("id"), no_input)


def _version(info: ThreadInfo) -> str:
    """Changes whenever a thread goes on, so that nobody answers what they have not seen."""
    asked = [question_id for question_id, _ in approvals.open_questions(info)]
    return sha256(ascii((info.updated_at, info.checkpoints, asked)).encode()).hexdigest()[:16]


def _as_seen(site: Site, thread_id: str, seen: str) -> ThreadInfo:
    if _version(info := site.existing(thread_id)) != seen:
        raise ConflictError(
            "The thread has gone on since you opened this, so nothing was run. Close this, and "
            "look at it again."
        )
    return info


def _question(info: ThreadInfo, question_id: str) -> Any:
    if question_id not in (asked := dict(approvals.open_questions(info))):
        raise ConflictError("That question is no longer open. Load the page again.")
    return asked[question_id]


def _typed_answer(text: str) -> Any:
    if not (text := text.strip()):
        raise UsageError("Type an answer.")
    value = typed.json_or_text(text)
    # As text, each of these would count for a yes in `if answer:`.
    if value == text and (text[0] in "{[\u201c" or text.lower() in ("false", "true", "none")):
        raise UsageError(
            "That looks like JSON, but is not. Correct it or, to send it as text, put it in "
            "straight double quotes."
        )
    return value
