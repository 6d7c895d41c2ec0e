"""Making a correction in a fork, and carrying the original's later turns over it.

The fork is run through the guard, a turn at a time. Each of its checkpoints names the turn that it
carries, and its history shows which results it has used. So a rebase that was held, cut off, or
overtaken by the customer goes on from what is stored, in any process.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import count
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import END
from langgraph.types import StateUpdate

from langgraph_aerospike import arguments, compat
from langgraph_aerospike.checkpoints import CARRIED_FROM, SHARED_QUESTIONS, JournalEntry, Standing
from langgraph_aerospike.errors import ConflictError, InDoubtError, ThreadBusyError, UsageError
from langgraph_aerospike.reports import Effect, RebaseReport, ThreadInfo
from langgraph_aerospike.runs import (
    DIRECTOR,
    WRITES_AS_OF,
    is_prebuilt,
    is_subgraph,
    is_tool_node,
    step_key,
    step_names,
)
from langgraph_aerospike.runtime import Plan, Wait
from langgraph_aerospike.timetravel.chat.messages import MAIN_CHANNEL
from langgraph_aerospike.timetravel.histories import Histories
from langgraph_aerospike.timetravel.history import History
from langgraph_aerospike.timetravel.references import Ref
from langgraph_aerospike.timetravel.replay.calls import ToolCall, requested_calls
from langgraph_aerospike.timetravel.replay.director import Director, Leave
from langgraph_aerospike.timetravel.replay.likeness import Likeness, without_new_ids
from langgraph_aerospike.timetravel.replay.reach import Reach, live_names
from langgraph_aerospike.timetravel.replay.recording import Recorded, RecordedStep, recorded_in
from langgraph_aerospike.timetravel.replay.replay import run_through
from langgraph_aerospike.timetravel.replay.replayer import Replayer
from langgraph_aerospike.timetravel.replay.reuse import Stock, effect_of
from langgraph_aerospike.timetravel.replay.run_setup import RunSetup
from langgraph_aerospike.timetravel.replay.stand_ins import with_todays_history
from langgraph_aerospike.timetravel.replay.turns import Turn, mark_turn, turns_in

_NOTE = "rebase"
_PARTS = ("orphaned", "reused", "ran")


@dataclass(frozen=True)
class RebaseRequest:
    """The arguments of `rebase`."""

    ref: Ref
    values: Any = None
    live: Any = ()
    allow: Any = None
    thread_id: arguments.Id | None = None
    as_node: str | None = None
    answers: Mapping[str, Any] | None = None
    config: Mapping[str, Any] | None = None
    context: Any = None
    carries: bool = True
    """False for a fork that is only to finish the run that it corrects."""
    correction: str = ""
    """Set to go on with an existing fork, whose values the caller no longer has."""
    watcher: Callable[[str, str], object] = lambda fork_id, step: None
    """Hears of each step that is about to run and, with no name, that the fork is there."""


@dataclass
class RebaseNote:
    """What a fork keeps of its rebase, in its journal."""

    correction: str
    """A digest of where the correction was made, and of its values."""
    live: list[str]
    carries: bool
    redactions: int
    """The original's, when the fork copied it."""
    allowed: list[str] = field(default_factory=list)
    held: list[dict[str, Any]] = field(default_factory=list)
    outcome: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """The effects of its last report. Once it is promoted, they can no longer be worked out."""

    @classmethod
    def of(cls, fork: Standing) -> "RebaseNote | None":
        found = fork.fork_notes().get(_NOTE)
        return cls(**found.facts) if found else None


class Rebase:
    """One call of `rebase`."""

    def __init__(self, histories: Histories, request: RebaseRequest) -> None:
        self._histories, self._request = histories, request
        self._saver, self._threads = histories.opened()
        self._first_config: RunnableConfig = {"configurable": {}}

    @classmethod
    def of_fork(cls, histories: Histories, fork_id: str, **more: Any) -> "Rebase":
        """Take up the rebase that made a fork."""
        origin, thread = histories.existing(fork_id).forked_from, histories.opened()[1][fork_id]
        note, at = thread.standing(lambda now: (RebaseNote.of(now), now.forked_at))
        if not (note and origin):
            raise UsageError(f"Thread {fork_id!r} is not the fork of a rebase.")
        ref: RunnableConfig = {"configurable": {"thread_id": origin, "checkpoint_id": at}}
        kept = {"thread_id": fork_id, "carries": note.carries, "correction": note.correction}
        return cls(histories, RebaseRequest(ref, **{"live": note.live, **kept, **more}))

    @staticmethod
    def has_allowed(histories: Histories, fork_id: str) -> bool:
        note = histories.opened()[1][fork_id].standing(RebaseNote.of)
        return bool(note and (note.allowed or note.outcome.get("ran")))

    def run(self) -> Plan[RebaseReport]:
        if not (yield Wait.blocking(self._read_original)):
            yield from self._make_fork()
        self._note.held = []
        yield Wait.blocking(partial(self._store_note, "held"))
        yield Wait.blocking(partial(self._request.watcher, self._fork_id, ""))
        yield from self._name_tasks()
        position = self._position_in((yield Wait.blocking(self._read_forks)))
        held = yield from self._carry(position, is_begun=True)
        while not held and position + 1 < len(self._turns):
            held = yield from self._carry(position := position + 1, is_begun=False)
        report = yield Wait.blocking(partial(self._finish, position, held))
        return report  # type: ignore[no-any-return]

    def look(self) -> RebaseReport:
        """Report where the fork stands, and run nothing."""
        fork = self._threads[fork_id := str(self._request.thread_id)]
        state, note = fork.standing(lambda now: (now.fork_state, RebaseNote.of(now)))
        if note and state == "promoted":
            effects = {part: [Effect(**e) for e in note.outcome.get(part, ())] for part in _PARTS}
            return RebaseReport(fork_id, [], **effects, turns_carried=0, turns_left=0)
        self._read_original()
        held = [Effect(**one) for one in self._note.held]
        steps = self._read_forks()
        return self._report(steps, self._position_in(steps), held, is_over=state == "ready")

    def _finish(self, position: int, held: list[Effect]) -> RebaseReport:
        report = self._report(self._steps_of(self._fork_id), position, held, is_over=not held)
        self._note.held = [*map(_storable, held)]
        self._note.outcome = {part: [*map(_storable, getattr(report, part))] for part in _PARTS}
        self._store_note("held" if held else "ready")
        return report

    # Before anything runs

    def _read_original(self) -> bool:
        """Check all that can be checked. Return whether the fork exists already."""
        request, histories = self._request, self._histories
        self._source = source = histories[request.ref]
        original = histories.existing(source.thread_id)
        _require_at_rest(original)
        self._base = source.in_root()
        tip = self._base.newest_descendant() if request.carries else self._base.end_of_run()
        self._recording = tip.recording(self._base.tip.id)
        self._turns_beyond = 0 if request.carries else tip.count_later_inputs()
        is_lenient = not request.carries and self._recording.problem
        self._turns = [Turn(self._recording.steps[0])] if is_lenient else turns_in(self._recording)
        live = live_names(request.live)
        self._setup = RunSetup.of(
            histories,
            original,
            self._recording,
            live,
            request.config,
            request.context,
            may_run=True,
        )
        reach = Reach(self._setup.graph)
        recorded = (one.name for one in recorded_in(self._recording.steps))
        self._allows, prebuilt = (
            _as_predicate(request.allow, {*reach.names, *recorded}),
            reach.prebuilt,
        )
        # LangChain's hooks belong to the model's step.
        hooks = {name for name in prebuilt if "." in name and not prebuilt.isdisjoint(live)}
        self._live = live | hooks
        self._stock = Stock(self._recording.steps)
        redactions = self._threads[source.thread_id].standing(lambda now: now.redactions)
        correction = request.correction or self._digest()
        self._note = RebaseNote(correction, sorted(live), request.carries, redactions)
        return self._find_fork()

    def _digest(self) -> str:
        request, state = self._request, self._source.frame().channels
        values = without_new_ids(request.values, state)
        return step_key(self._source.tip.id, values, request.as_node)

    def _find_fork(self) -> bool:
        """The same correction gets the same fork, so that asking again repeats nothing."""
        given, origin = self._request.thread_id, self._source.thread_id
        for number in count():
            name = f"{origin}-rebased-{step_key(self._note.correction, number)[:6]}"
            self._fork_id = name if given is None else arguments.required_id("thread_id", given)
            info = self._histories.info(self._fork_id)
            if given is not None or not (info and info.fork_state == "promoted"):
                break
        if not (info and info.checkpoints):
            self._source.require_stored_steps(self._request.values)
            return False
        note = self._threads[self._fork_id].standing(RebaseNote.of)
        if not note or (info.forked_from, note.correction) != (origin, self._note.correction):
            raise ConflictError(
                f"Thread {self._fork_id!r} has other history than this correction. Choose another "
                "thread_id, or delete that thread first."
            )
        if note.redactions != self._note.redactions:
            raise ConflictError(
                f"Thread {origin!r} was redacted, and its fork {self._fork_id!r} still has the "
                "text. Rebase with another thread_id, and then delete that fork."
            )
        self._note.allowed, self._note.held = note.allowed, note.held
        return True

    def _make_fork(self) -> Plan[None]:
        request, source = self._request, self._source
        values, as_node = deepcopy(request.values), request.as_node
        if values is not None and not hasattr(self._setup.graph, "builder"):
            # An `@entrypoint` has no state to correct but its input.
            as_node = as_node or compat.INPUT
        plan = partial(source.fork, values, as_node, self._fork_id, keeps_results=False)
        fork = yield Wait.blocking(plan)
        self._first_config = yield self._setup.call(fork.make, fork.amake)
        if values is None and as_node is None and source.tip == self._base.tip:
            # The step's results are then stored at a checkpoint that the original does not have.
            yield Wait.blocking(lambda: self._head().checkout(always=True))
            self._first_config = {"configurable": {}}

    def _name_tasks(self) -> Plan[None]:
        """Learn the recorded `@task`s' names and arguments, by replaying their live callers."""
        tasks = [one for one in recorded_in(self._recording.steps) if one.kind == "task"]
        callers = {node.name for one in tasks for node in one.task.step.tasks} & self._live
        if callers:
            replayer = Replayer(callers, None)
            yield from run_through(self._recording, self._setup, self._saver, replayer)

    def _read_forks(self) -> list[RecordedStep]:
        """Note what this fork and its siblings have done. Return its own steps."""
        origin, base = self._source.thread_id, self._base.tip.id
        for other in {*self._threads[origin].forks()} - {self._fork_id}:
            state, at = self._threads[other].standing(lambda now: (now.fork_state, now.forked_at))
            if at == base and state in ("held", "ready"):
                self._stock.add_what_else_ran(self._steps_of(other))
        steps = self._steps_of(self._fork_id)
        self._stock.note_use(steps)
        return steps

    def _position_in(self, steps: list[RecordedStep]) -> int:
        """Return which of the original's turns the fork's last step is in."""
        if steps[-1].turn not in (ids := [turn.id for turn in self._turns]):
            raise ConflictError(
                f"Thread {self._source.thread_id!r} has changed to another branch since "
                f"{self._fork_id!r} was rebased. Rebase with another thread_id."
            )
        return ids.index(steps[-1].turn)

    def _steps_of(self, fork_id: str) -> list[RecordedStep]:
        turn = self._base.tip.id
        steps = self._histories[{"configurable": {"thread_id": fork_id}}].recording(turn).steps
        mark_turn(steps[0], turn)
        for step in steps[1:]:
            mark_turn(step, turn := step.frame.outline.metadata.get(CARRIED_FROM, turn))
        return steps

    # Running

    def _carry(self, position: int, *, is_begun: bool) -> Plan[list[Effect]]:
        """Run the fork through a turn, or through the rest of one. Return what is held."""
        turn, graph, request = self._turns[position], self._setup.graph, self._request
        self._stock.turn, is_last = turn.id, turn is self._turns[-1]
        leave = Leave(
            self._live,
            {name for name in self._live if self._is_repeatable(name)},
            self._allows,
            request.answers or {},
            self._note.allowed,
            self._allow,
            partial(request.watcher, self._fork_id),
        )
        director = Director(self._stock, leave, is_last_turn=is_last)
        config = self._setup.config(self._fork_id, turn.first.frame.outline.metadata)
        config["metadata"] = {**config.get("metadata", {}), CARRIED_FROM: turn.id}
        if turn.update is not None and not is_begun:
            update = StateUpdate(Likeness().in_new_ids(turn.update), turn.updated_node)
            steps = [[update], [StateUpdate(None, END)]]
            yield self._setup.call(graph.bulk_update_state, graph.abulk_update_state, config, steps)
            return []
        config["configurable"] |= {DIRECTOR: director.beside, WRITES_AS_OF: self._end_of(turn)}
        if not is_begun:
            given = yield Wait.blocking(partial(self._input_of, turn))
            yield self._setup.run(graph, given, config, drop_due=True)
        elif (yield Wait.blocking(self._is_due)):
            config["configurable"] = {
                **self._first_config["configurable"],
                **config["configurable"],
            }
            yield self._setup.run(graph, None, config)
        held = [*director.held.values()]
        return [] if is_last and self._takes_the_originals_question(held, turn) else held

    def _input_of(self, turn: Turn) -> Any:
        """A client may send the whole conversation with each turn."""
        given, then = Likeness().in_new_ids(turn.input), turn.first.frame.channels
        if not (isinstance(given, dict) and any(type(v) is list and v[1:] for v in given.values())):
            return given
        return dict(with_todays_history(given.items(), then, self._head().frame().channels))

    def _end_of(self, turn: Turn) -> float:
        last = next(step for step in reversed(self._recording.steps) if step.turn in (turn.id, ""))
        return datetime.fromisoformat(last.frame.outline.time).timestamp()

    def _takes_the_originals_question(self, held: list[Effect], turn: Turn) -> bool:
        """The original waits too, and has done nothing that an answer could have repeated."""
        is_waiting = self._recording.steps[-1].frame.questions(only_open=True)
        if not is_waiting or any(one.kind != "question" for one in held):
            return False
        return not self._stock.effects(partial(self._has_effect, {turn.id}), used=False)

    def _is_due(self) -> bool:
        return self._histories.existing(self._fork_id).status != "done"

    def _allow(self, step_id: str) -> Wait:
        self._note.allowed.append(step_id)
        return Wait.blocking(partial(self._store_note, "held"))

    def _store_note(self, state: str) -> None:
        at = self._base.tip.id
        notes = {(at, _NOTE): JournalEntry(at, "fork", {**vars(self._note)})}
        if state == "ready" and self._request.carries:
            asked = [one.id for one in self._histories.existing(self._fork_id).interrupts]
            notes[at, SHARED_QUESTIONS] = JournalEntry(at, "fork", {"ids": asked})
        self._threads[self._fork_id].note_fork(state, self._recording.tree.reader.mark, notes)

    def _head(self) -> History:
        return self._histories[{"configurable": {"thread_id": self._fork_id}}]

    def _report(
        self, steps: list[RecordedStep], position: int, held: list[Effect], *, is_over: bool
    ) -> RebaseReport:
        ids, stock = [turn.id for turn in self._turns], self._stock
        stock.turn, has_effect = ids[position], partial(self._has_effect, {*ids[: position + 1]})
        asked = [] if is_over else self._calls_to_come()
        # Calls that run side by side were held in any order.
        order = [(call["name"], call["args"]) for call in asked]
        held = sorted(held, key=lambda one: [*order, call := (one.name, one.arguments)].index(call))
        orphaned = stock.orphans(has_effect, held, asked, is_over=is_over)
        reused = stock.effects(self._is_told, used=True)
        own = stock.new_in(steps)
        ran = [effect_of(one) for one in own if self._has_effect({*ids}, one)]
        left = len(ids) - position - 1 + self._turns_beyond
        return RebaseReport(self._fork_id, held, orphaned, reused, ran, position, left)

    def _calls_to_come(self) -> list[ToolCall]:
        state = self._head().frame().channels
        return requested_calls({MAIN_CHANNEL: state.get(MAIN_CHANNEL, [])[-1:]}, state)

    def _is_repeatable(self, name: str) -> bool:
        declared = self._setup.graph.guard_options.repeatable
        return declared if isinstance(declared, bool) else name in declared

    def _is_told(self, one: Recorded) -> bool:
        """A node that only calls other steps is told through those."""
        if one.kind == "tool":
            return True
        body = one.task.node and one.task.node.bound
        is_prebuilt_step = is_prebuilt(body) if body else one.name == "model" or "." in one.name
        is_container = one.task.calls or is_subgraph(body) or is_tool_node(body)
        return not (one.name in self._live or is_prebuilt_step or is_container)

    def _has_effect(self, turns: set[str], one: Recorded) -> bool:
        is_harmless = self._is_repeatable(one.name)
        return one.task.step.turn in turns and self._is_told(one) and not is_harmless


def _require_at_rest(original: ThreadInfo) -> None:
    if original.status == "running":
        raise ThreadBusyError(f"Thread {original.thread_id!r} is running. Rebase when it stops.")
    if original.in_doubt:
        raise InDoubtError(
            f"Thread {original.thread_id!r} has a step in doubt, which a rebase could repeat. "
            "Settle that first."
        )


def _as_predicate(allow: Any, known: set[str]) -> Callable[[Effect], object]:
    if callable(allow) and not hasattr(allow, "name"):
        return allow  # type: ignore[no-any-return]
    if isinstance(allow, bool | None):
        return lambda _: allow
    is_many = isinstance(allow, Iterable) and not (isinstance(allow, str) or hasattr(allow, "name"))
    given = allow if is_many else [allow]
    names = step_names("allow", [one.id if isinstance(one, Effect) else one for one in given])
    if strangers := [name for name in names - known if not re.fullmatch("[0-9a-f]{32}", name)]:
        raise UsageError(
            f"allow names {strangers[0]!r}, which is no step's id, node or tool. Nothing was run."
        )
    return lambda step: not names.isdisjoint((step.id, step.name))


def _storable(effect: Effect) -> dict[str, Any]:
    """A node's input and result are in its checkpoint already."""
    return {
        **vars(effect),
        **({"arguments": None, "result": None} if effect.kind == "node" else {}),
    }
