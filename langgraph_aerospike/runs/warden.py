"""What the guard does around each step of a run."""

import json
import time
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand

from langgraph_aerospike.checkpoints import JournalEntry
from langgraph_aerospike.errors import ConflictError, InDoubtError
from langgraph_aerospike.runs import answers
from langgraph_aerospike.runs.bookkeeper import Bookkeeper
from langgraph_aerospike.runs.interception import StepCall, step_key
from langgraph_aerospike.runs.model import GuardOptions, StoredTask, named_arguments, updates_in
from langgraph_aerospike.runs.task_view import TaskView
from langgraph_aerospike.runtime import Mutex, Plan, Wait

# LangChain's limits on calls count in these. A resumed run that counts from zero does no harm.
_HARMLESS_TO_LOSE = {"run_model_call_count", "run_tool_call_count"}
_MOST_BREAKPOINTS = 16


class Warden:
    """The `Overseer` of one guarded run.

    Args:
        given: The answers that it is resumed with, by the ids of their questions.
    """

    def __init__(
        self,
        options: GuardOptions,
        thread_id: str,
        books: Bookkeeper,
        given: Mapping[str, Any],
        *,
        is_recovery: bool,
    ) -> None:
        self._options, self._thread_id, self._books = options, thread_id, books
        self._given, self._is_recovery = given, is_recovery
        self._failure: BaseException | None = None
        """Once the guard has had to stop one step, no other starts."""
        self._lock = Mutex()
        self._last_root_task: TaskView | None = None
        self._has_asked = False
        self.running: set[StepCall] = set()

    @property
    def is_at_rest(self) -> bool:
        """Whether it has come to a question or a breakpoint, and has only to wind up."""
        return (self._has_asked and not self.running) or self.is_paused

    @property
    def is_paused(self) -> bool:
        task = self._last_root_task
        return self._has_asked or bool(task and task.has_stopped_at_breakpoint)

    def on_task(self, task: TaskView) -> bool:
        if not task.is_stored:
            return True
        books = self._books
        if not task.namespace:
            self._last_root_task = task
            books.unsaved_tasks.add(task.id)
        stored = books.tasks.get(task.id)
        if stored and stored.outputs:
            # LangGraph overlooks the stored result of an error handler.
            task.give_writes(stored.outputs)
            return False
        if stored and self._is_left_waiting(stored):
            self._stop(task, GraphInterrupt(stored.questions))
        self._mind_breakpoints(task)
        if task.name == START:
            self._note_untracked(task, task.input)
        return True

    def around(self, call: StepCall) -> Plan[Any]:
        if self._failure:
            raise self._fail(call, self._failure)
        if call.caller and call.caller.ended.has_ended and call.caller.is_tool_node:
            raise ConflictError(f"The tool {call.name!r} was not started: its node has ended.")
        if not all(one.task.is_stored for one in call.chain()) or self._is_stray(call):
            # The step that this one is inside of answers for it.
            return (yield call.run(call.config))
        self.running.add(call)
        try:
            return (yield from self._guarded(call))
        except GraphInterrupt:
            self._has_asked |= not call.caller
            raise
        finally:
            self.running.discard(call)

    def has_result(self, call: StepCall) -> bool:
        """Whether an earlier run got the step's result, which `around` would return."""
        if not all(one.task.is_stored for one in call.chain()):
            return False
        self._set_key(call)
        before = self._books.entry(call.key)
        return bool(before and before.state == "done")

    def has_failed_before(self, call: StepCall) -> bool:
        return (self._books.tasks.get(call.task.id) or StoredTask()).has_failed

    def _guarded(self, call: StepCall) -> Plan[Any]:
        if call.is_prebuilt:
            return (yield from self._asking(call, None))
        self._set_key(call)
        before = self._books.entry(call.key)
        if before and before.state == "done":
            self._books.book(call, before, has_ended=True)
            return as_result(call.kind, call.name, call.tool_call_id, before.facts["result"])
        if before and before.state == "open":
            raise self._fail(call, _in_doubt(self._thread_id, call))
        opened = yield from self._opened(call, before)
        try:
            result = yield from self._asking(call, before)
        except BaseException as error:
            self._book_failure(call, before, opened, error)
            raise
        self._book_result(call, opened, result)
        return result

    def _opened(self, call: StepCall, before: JournalEntry | None) -> Plan[JournalEntry | None]:
        """Wait until all that the step acts on is stored. Return its entry, if it needs one."""
        entry = None
        try:
            # A repeatable step waits too, since its idempotency key is made of its checkpoint's id.
            for one in call.chain():
                if saved := one.task.checkpoint_saved():
                    yield saved
            if not self._options.is_repeatable(call):
                earlier = before.facts if before else {}
                entry = _entry(call, "open", answers=earlier.get("answers", []))
                self._books.book(call, entry, has_ended=False)
                yield Wait.for_job(self._books.send())
        except BaseException as error:
            self._books.book(call, before, has_ended=True)
            if isinstance(error, Exception):
                self._fail(call, error)
            raise
        return entry

    def _asking(self, call: StepCall, before: JournalEntry | None) -> Plan[Any]:
        """Run the step, with the answers that are its own."""
        config, scope, own = call.config, call.task.own_namespace, call.answers
        if call.kind != "tool":
            stored = self._books.tasks.get(call.task.id) or StoredTask()
            own[:] = answers.of_task(call, stored, self._given)
        elif not call.is_only_call:
            earlier = before.facts.get("answers", []) if before else []
            own, scope = answers.of_tool(call, earlier, self._given), call.key
            config, call.own_answers = call.with_own_answers(own), own
        try:
            result = yield call.run(config)
        except Exception as error:
            if isinstance(error, GraphInterrupt):
                answers.rename_question(error, call, scope, len(own))
            # `asyncio.gather` raises its first error while the other tools are still at work.
            for callee in call.callees:
                if callee.kind == "tool":
                    yield Wait.for_end(callee.ended)
            raise
        if call.failure:
            raise call.failure
        return result

    def _book_result(self, call: StepCall, opened: JournalEntry | None, result: Any) -> None:
        if call.kind == "node" and self._note_untracked(call.task, result):
            # Its result must not be stored. So only its task's writes can close it.
            self._books.book(call, opened, has_ended=True)
        elif opened or call.own_answers:
            self._books.book(call, _entry(call, "done", result=result), has_ended=True)
            beside = call.caller.callees if call.caller and call.kind == "tool" else ()
            if any(other is not call and not other.ended.has_ended for other in beside):
                # Its task's writes may be a long way off.
                self._books.send()

    def _book_failure(
        self,
        call: StepCall,
        before: JournalEntry | None,
        opened: JournalEntry | None,
        error: BaseException,
    ) -> None:
        call.has_failed = True
        if isinstance(error, GraphInterrupt):
            asked = _entry(call, "asked", answers=call.own_answers) if call.own_answers else None
            self._books.book(call, asked, has_ended=True)
        elif isinstance(error, ParentCommand):
            self._books.book(call, opened, has_ended=True)
        elif isinstance(error, Exception) and not (
            call.failure or isinstance(error, GraphBubbleUp)
        ):
            # The step has said itself that it failed.
            self._books.book(call, before, has_ended=True)
        elif opened:
            # It was cut short from outside, as by a timeout, and may even be running still.
            self._fail(call, call.failure or _in_doubt(self._thread_id, call))

    def _set_key(self, call: StepCall) -> None:
        if call.key:
            return
        if call.kind != "tool" or not call.caller:
            call.key = step_key(self._thread_id, call.task.id)
            return
        named = (call.caller.key or call.task.id, call.name, call.tool_call_id or call.arguments)
        with self._lock:
            # The same call can be made twice. One that has failed is made again under its key.
            taken = {other.key for other in call.caller.callees if not other.has_failed}
            keys = (step_key(self._thread_id, *named, n) for n in range(len(taken) + 1))
            call.key = next(key for key in keys if key not in taken)

    @staticmethod
    def _is_stray(call: StepCall) -> bool:
        """Whether it is work in the background, which has outlived the step that began it."""
        return call.kind == "tool" and bool(call.caller and call.caller.ended.has_ended)

    def _fail(self, call: StepCall, error: BaseException) -> BaseException:
        self._failure = self._failure or error
        for one in call.chain():
            one.failure = error
        return error

    def _is_left_waiting(self, stored: StoredTask) -> bool:
        """Running it would only repeat what it does before it asks."""
        is_answered = any(question.id in self._given for question in stored.questions)
        is_about_others = bool(self._given) or self._is_recovery
        return bool(stored.questions) and is_about_others and not (is_answered or stored.has_failed)

    def _mind_breakpoints(self, task: TaskView) -> None:
        """LangGraph takes any resumption for leave to pass a breakpoint. Recovery is none."""
        note = self._books.note
        if task.is_at_loaded_checkpoint and task.checkpoint_id not in note.passed:
            has_one = task.has_breakpoint_before or task.parent_checkpoint_id in note.pauses_after
            if has_one and self._is_recovery:
                self._stop(task, GraphInterrupt())
            if has_one:
                self._books.change_note(
                    passed=[*note.passed[-_MOST_BREAKPOINTS:], task.checkpoint_id]
                )
        if task.has_breakpoint_after and task.checkpoint_id not in note.pauses_after:
            latest = [*note.pauses_after[-_MOST_BREAKPOINTS:], task.checkpoint_id]
            self._books.change_note(pauses_after=latest)

    def _stop(self, task: TaskView, interrupt: GraphInterrupt) -> None:
        self._has_asked |= not task.namespace
        raise interrupt

    def _note_untracked(self, task: TaskView, given: Any) -> bool:
        """Return whether an input or a result sets a value that no checkpoint holds."""
        names = task.untracked([channel for channel, _ in updates_in(given)])
        known = self._books.note.untracked
        if new := {*names} - {*known} - _HARMLESS_TO_LOSE:
            self._books.change_note(untracked=[*known, *sorted(new)])
        return bool(names)


def as_result(kind: str, name: str, tool_call_id: str | None, result: Any) -> Any:
    """A person who settles a tool's call gives its bare result, and a model expects a message."""
    if kind != "tool" or tool_call_id is None or isinstance(result, ToolOutputMixin):
        return result
    if isinstance(result, list) and result and all(isinstance(r, ToolOutputMixin) for r in result):
        return result
    text = (
        result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
    )
    return ToolMessage(text, tool_call_id=tool_call_id, name=name)


def _entry(call: StepCall, state: Any, **facts: Any) -> JournalEntry:
    task, arguments = call.task, call.arguments
    if call.kind == "task":
        arguments = named_arguments(arguments)
    elif call.kind == "node" and not task.is_sent:
        arguments, facts["state_at"] = None, [task.namespace, task.checkpoint_id]
    facts.update(kind=call.kind, name=call.name, arguments=arguments, since=time.time())
    facts.update(tool_call_id=call.tool_call_id, is_root=not task.namespace)
    return JournalEntry(task.root_checkpoint_id, state, facts)


def _in_doubt(thread_id: str, call: StepCall) -> InDoubtError:
    return InDoubtError(
        f"The {call.kind} {call.name!r} in thread {thread_id!r} was cut short, and may have had "
        "its effect, so it is not run again. Find out, and then call graph.settle()."
    )
