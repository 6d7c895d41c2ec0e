"""Whether a run may start on a thread. This is decided inside the commit that takes the lock."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Command

from langgraph_aerospike import schedules
from langgraph_aerospike.checkpoints import (
    RESUMPTION,
    SHARED_QUESTIONS,
    Contents,
    JournalEntry,
    Standing,
)
from langgraph_aerospike.errors import (
    ConflictError,
    InDoubtError,
    NotFoundError,
    UsageError,
    WorkDueError,
)
from langgraph_aerospike.runs.model import open_question_ids, stored_tasks

_WHY_NOT = {
    "waiting": "waits for an answer. Give it, with Command(resume={question.id: answer})",
    "paused": "is paused at a breakpoint. Let it go on, with invoke(None, config)",
    "cut_off": "has a run that was cut off. Let graph.recover() finish that first",
    "unfinished": "has steps that are still due. Let it go on, with invoke(None, config)",
}


class NotCutOffError(ConflictError):
    """Recovery has come to a thread that another worker has dealt with meanwhile."""


@dataclass(frozen=True)
class RunRequest:
    """What a caller asks of a thread."""

    graph: Any
    name: str
    """The guard's. A tool that runs a graph with no guard of its own has none."""
    thread_id: str
    input: Any
    checkpoint_id: str
    """Of the root graph, if the config names one."""
    inner_place: tuple[str, str] | None
    """The namespace and the id, if it names a subgraph's checkpoint."""
    run_id: object
    drops_due: bool
    is_recovery: bool
    is_rebase: bool

    @property
    def has_new_input(self) -> bool:
        return not (self.input is None or isinstance(self.input, Command))


@dataclass(frozen=True)
class Permit:
    """How the run is to go."""

    input: Any
    resumes: bool = False
    keeps_checkpoint_id: bool = False
    drops_at: CheckpointTuple | None = None
    """The head, if what is due there has to be dropped first."""
    answers: Mapping[str, Any] = field(default_factory=dict)
    journal: Mapping[str, JournalEntry] = field(default_factory=dict)


def admit(request: RunRequest, standing: Standing, contents: Contents) -> Permit:
    """Return the permit, or raise with what the caller can do instead."""
    if request.is_recovery and standing.status != "cut_off":
        raise NotCutOffError(request.thread_id)
    require_own_and_certain(request.graph, request.name, request.thread_id, standing, contents)
    if standing.fork_state == "held" and not request.is_rebase:
        raise WorkDueError(
            f"The fork {request.thread_id!r} is in the middle of a rebase, and a plain run would "
            "repeat what the original has done. Nothing was run. Call rebase again, with `allow` "
            "or `answers` for what it holds."
        )
    given, is_past = request.input, request.checkpoint_id not in ("", standing.head_id)
    is_new = request.has_new_input
    if request.inner_place and given is None and _is_new_fork(contents, *request.inner_place):
        return Permit(None, resumes=True, keeps_checkpoint_id=True)
    if is_past:
        _require_new_branch(request, contents, is_new=is_new)
    if is_new and standing.status == "done":
        return Permit(given, keeps_checkpoint_id=is_past)
    head = contents.checkpoint("", "")
    # The Agent Server tries a run again with its input, which LangGraph then ignores.
    is_retry = head and request.run_id and str(request.run_id) == head.metadata.get("run_id")
    if head and is_new and not is_retry:
        return _new_input(request, standing, head, is_past=is_past)
    return _resumption(request, standing, contents, head)


def require_own_and_certain(
    graph: Any, name: str, thread_id: str, standing: Standing, contents: Contents
) -> None:
    owner: str | None = standing.owner
    own = name or graph.name
    if not owner and standing.head_id:
        # `create_agent` puts its name into the metadata, also where there is no guard.
        agent = (graph.config or {}).get("metadata", {}).get("lc_agent_name")
        owner, own = agent and contents.metadata().visible.get("lc_agent_name"), agent
    if owner and owner != own:
        raise ConflictError(
            f"Thread {thread_id!r} belongs to the graph {owner!r}, and this is "
            f"{repr(own) if name else 'a graph with no guard'}. Nothing was run. Use the guarded "
            "graph of that name, or another thread id."
        )
    if doubts := standing.doubts():
        steps = ", ".join(f"the {doubt.kind} {doubt.name!r}" for doubt in doubts)
        raise InDoubtError(
            f"Thread {thread_id!r} cannot go on, because {steps} may have started and has no "
            "result. Find out whether it had its effect, and then use graph.settle() or the "
            "settle command. saver.get_thread(thread_id).in_doubt has the arguments."
        )


def _is_new_fork(contents: Contents, namespace: str, checkpoint_id: str) -> bool:
    """Whether it is a fork inside a subgraph with its own memory, which only its id can lead to."""
    newest = None if ":" in namespace else contents.checkpoint(namespace, "")
    if newest is None or newest.checkpoint["id"] != checkpoint_id or newest.pending_writes:
        return False
    return newest.metadata.get("source") in ("update", "fork")


def _require_new_branch(request: RunRequest, contents: Contents, *, is_new: bool) -> None:
    """New input may branch off in the past, as a chat's edited message does. Nothing else may."""
    if not contents.checkpoint("", request.checkpoint_id):
        raise NotFoundError(
            f"Thread {request.thread_id!r} has no checkpoint {request.checkpoint_id}. Leave "
            "checkpoint_id out to go on from the latest."
        )
    if not is_new:
        raise ConflictError(
            f"Thread {request.thread_id!r} has gone on since the checkpoint that the config names, "
            "so steps that have finished would run again. Leave checkpoint_id out to go on from "
            "the latest. To go back on purpose, use TimeTravel's rebase, fork or checkout."
        )


def _new_input(
    request: RunRequest, standing: Standing, head: CheckpointTuple, *, is_past: bool
) -> Permit:
    status = "waiting" if open_question_ids(stored_tasks(head.pending_writes)) else standing.status
    status = "cut_off" if standing.status == "cut_off" else status
    is_due = schedules.is_anything_due(head.checkpoint["channel_values"])
    if is_due and status in _WHY_NOT and not request.drops_due:
        raise WorkDueError(
            f"Thread {request.thread_id!r} {_WHY_NOT[status]}. Nothing was changed. To drop what "
            "is due instead, pass drop_due=True with this input."
        )
    drops_at = head if is_due and not is_past else None
    return Permit(request.input, False, is_past, drops_at, journal=standing.journal())


def _resumption(
    request: RunRequest, standing: Standing, contents: Contents, head: CheckpointTuple | None
) -> Permit:
    given, journal = request.input, standing.journal() if head else {}
    asked = open_question_ids(stored_tasks(head.pending_writes)) if head else []
    stored = journal[RESUMPTION].facts["answers"] if RESUMPTION in journal else {}
    answers = {question: stored[question] for question in asked if question in stored}
    if isinstance(given, Command) and given.resume is not None:
        # An answer that a run was cut off with stands. One that it failed or stopped on does not.
        taken = answers if standing.status == "cut_off" else {}
        answers |= _checked_answers(request, [q for q in asked if q not in taken])
    shared = standing.fork_notes().get(SHARED_QUESTIONS) if standing.fork_state else None
    if shared and answers.keys() & {*shared.facts["ids"]}:
        raise ConflictError(
            f"The original of the fork {request.thread_id!r} has this question too, so it could be "
            "acted on twice. Nothing was run. Promote the fork and then answer, or answer the "
            "original and rebase again."
        )
    if head is None:
        return Permit(given)
    if missing := schedules.missing_nodes(request.graph, head.checkpoint):
        raise ConflictError(
            f"Thread {request.thread_id!r} was to go on with {', '.join(missing)}, which this "
            "graph does not have. Nothing was run. Give the node its name back, or fork the thread."
        )
    if asked and schedules.is_foreign(request.graph, head):
        raise ConflictError(
            f"Another graph has asked the question in thread {request.thread_id!r}. Nothing was "
            "run. Answer it with that graph."
        )
    if answers:
        given = (
            replace(given, resume=answers)
            if isinstance(given, Command)
            else Command(resume=answers)
        )
    # With the id, LangGraph would run the head's step afresh. A fork's subgraphs have need of that.
    is_untouched = standing.status == "unfinished" and not head.pending_writes
    keeps_id = bool(request.checkpoint_id) and is_untouched and not contents.has_calls_from_head()
    resumes = standing.status != "done"
    return Permit(given, resumes, keeps_id, answers=answers, journal=journal)


def _checked_answers(request: RunRequest, asked: list[str]) -> dict[str, Any]:
    resume = request.input.resume
    names_questions = isinstance(resume, dict) and resume and all(map(_is_question_id, resume))
    if not names_questions and asked:
        raise UsageError(
            "An answer has to name its question, so that it cannot reach another. Nothing was run. "
            f"Pass Command(resume={{question.id: answer}}). Thread {request.thread_id!r} has the "
            f"question(s) {', '.join(asked)}."
        )
    if not names_questions or resume.keys() - {*asked}:
        raise ConflictError(
            f"Thread {request.thread_id!r} has no such open question: it may have been answered "
            "already. Nothing was run. saver.get_thread(thread_id).interrupts has the open ones."
        )
    return {**resume}


def _is_question_id(key: object) -> bool:
    return isinstance(key, str) and len(key) == 32 and not key.strip("0123456789abcdef")
