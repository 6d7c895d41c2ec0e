"""One call of a guarded graph: from taking its thread, to storing how it ended."""

import asyncio
import logging
import time
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from langgraph_aerospike import arguments, compat, lock
from langgraph_aerospike.checkpoints import (
    RESUMPTION,
    Admission,
    Contents,
    Ending,
    GuardedRun,
    JournalEntry,
    Standing,
)
from langgraph_aerospike.errors import ConflictError, SaverError, UsageError
from langgraph_aerospike.runs import fitness
from langgraph_aerospike.runs.admission import Permit, RunRequest, admit
from langgraph_aerospike.runs.bookkeeper import Bookkeeper
from langgraph_aerospike.runs.dropping import drop_due
from langgraph_aerospike.runs.held_writes import overlay_of
from langgraph_aerospike.runs.interception import OVERLAY, OVERSEER
from langgraph_aerospike.runs.model import GuardOptions, RunNote
from langgraph_aerospike.runs.warden import Warden
from langgraph_aerospike.runtime import Mutex, Plan, Wait, follow
from langgraph_aerospike.saver import AerospikeSaver, threads_of, workers_of

logger = logging.getLogger("langgraph_aerospike")

RECOVERY = "__pregel_aerospike_recovery"
"""The setting by which `recover` marks its runs."""
DIRECTOR = "__pregel_aerospike_director"
"""The setting by which a rebase comes first at each step. It takes the warden, and oversees."""

WRITES_AS_OF = "__pregel_aerospike_writes_as_of"
"""The time at which the original ended the turn that a rebase carries. A memory that was written
after it is newer than what the fork writes in that turn."""

DROP_DUE = "drop_due"
MOST_TRIES = 3

_PLACE = ("checkpoint_id", "checkpoint_ns", "checkpoint_map")
# A caller that has not asked for the next chunk by then has most likely gone.
_UNREAD_SECONDS = 10
_LONGEST_ERROR = 2000


class Attempt:
    """After `begin`, it has the `input`, the `config` and the `keywords` for LangGraph's stream.

    Args:
        merged: The config as LangGraph would complete it.
    """

    def __init__(
        self,
        graph: Any,
        options: GuardOptions,
        saver: AerospikeSaver,
        call: tuple[Any, RunnableConfig | None, dict[str, Any]],
        merged: RunnableConfig,
    ) -> None:
        self._graph, self._options, self._saver = graph, options, saver
        self.input, given, self.keywords = call
        self._given: RunnableConfig = given or {}
        self._settings = settings = dict(merged["configurable"])
        self._thread = threads_of(saver)[
            arguments.required_id("thread_id", settings.get("thread_id"))
        ]
        self._workers = workers_of(saver)
        at = arguments.address(merged)
        named = (settings.get("checkpoint_map") or {}).get(
            "", "" if at.namespace else at.checkpoint_id
        )
        self._request = RunRequest(
            graph,
            options.name,
            self._thread.id,
            self.input,
            named,
            (at.namespace, at.checkpoint_id) if at.namespace else None,
            merged["metadata"].get("run_id"),
            bool(settings.pop(DROP_DUE, False) | self.keywords.pop(DROP_DUE, False)),
            bool(settings.pop(RECOVERY, False)),
            DIRECTOR in settings,
        )
        self._director = settings.pop(DIRECTOR, lambda warden: warden)
        # A step can start only after its checkpoint, which "exit" would not save in time.
        if (self.keywords.get("durability") or settings.get(compat.DURABILITY)) == "exit":
            self.keywords["durability"] = "async"
        self._parking = Mutex()
        self._unread_since: float | None = None
        self._is_parked = False

    @property
    def config(self) -> RunnableConfig:
        settings = {**self._settings, "thread_id": self._thread.id, OVERSEER: self._overseer}
        for key in () if self._permit.keeps_checkpoint_id else _PLACE:
            settings.pop(key, None)
        return {**self._given, "configurable": settings | compat.for_guarded_run(self._run)}

    def begin(self, *, is_async: bool) -> Plan[None]:
        """Take the thread, or raise why not."""
        request, context_of = self._request, self._options.context
        if context_of and not request.has_new_input and self.keywords.get("context") is None:
            info = yield Wait.blocking(self._thread.info)
            self.keywords["context"] = info and context_of(info)
        self._note = self._new_note(is_async=is_async)
        if isinstance(request.input, Command) and isinstance(request.input.resume, dict):
            yield from fitness.require_answerable(self._graph, self._saver, request.thread_id)
        claim = self._thread.claim()
        once = partial(self._thread.begin, claim, self._options.name, self._admit)
        wait = 0 if request.is_recovery else self._options.wait
        run: GuardedRun = yield from lock.taken(claim, once, wait, self._workers)
        self._run, permit = run, self._permit
        self._books = Bookkeeper(self._graph, self._thread, run, self._note, self._journal)
        run.companion, claim.before_renewal, self.input = self._books, self._park, permit.input
        self.warden = Warden(
            self._options,
            self._thread.id,
            self._books,
            permit.answers,
            is_recovery=request.is_recovery,
        )
        self._overseer = self._director(self.warden)
        try:
            if self._note.tries > MOST_TRIES:
                raise ConflictError(
                    f"The run on thread {self._thread.id!r} was resumed {MOST_TRIES} times, and "
                    "was cut off again each time before it got any further. It may be what kills "
                    "its worker. Mend that, and then resume it with invoke(None, config)."
                )
            if permit.drops_at:
                yield from drop_due(
                    self._graph, self._saver, self.config, permit.drops_at, permit.journal
                )
        except BaseException as error:
            yield from self.end(error)
            raise

    def end(self, error: BaseException | None) -> Plan[None]:
        """Store how the run ended, and free the thread. If that fails, it counts as cut off."""
        run, last = self._run, self._books.last_save
        self._unread_since = None
        try:
            if isinstance(error, asyncio.CancelledError):
                # A second cancellation leaves LangGraph's last saves to the background.
                yield Wait(run.settle, run.settled)
            if last:
                yield Wait.for_end(last)
            if run.claim.is_held and (run.last_save or self._permit.resumes):
                if self._note.tries and not isinstance(error, SystemExit):
                    self._books.change_note(tries=0)
                yield Wait.for_job(self._books.send(self._ending(error)))
        except SaverError as failure:
            logger.warning("Could not store how a run ended: %s", type(failure).__name__)
        finally:
            run.claim.before_renewal = None
            if run.claim.is_held:
                yield lock.released(run.claim, self._workers)

    def note_chunk(self) -> None:
        """Call this before the caller is handed a chunk, after which it may never come back."""
        self._unread_since = time.monotonic()

    def note_reading(self) -> bool:
        """Call this when it has come back. If it returns false, `take_again` has to follow."""
        with self._parking:
            self._unread_since = None
            return not self._is_parked

    def take_again(self) -> Plan[None]:
        def admit_again(standing: Standing, _: Contents) -> Admission:
            if self._run.is_overtaken(standing.snapshot.header):
                raise ConflictError(
                    f"This stream was not read for {_UNREAD_SECONDS} s, so its run was stopped, "
                    f"and thread {self._thread.id!r} has gone on since. Read the thread's state."
                )
            return Admission(self._run.note, resumes=True)

        claim = self._thread.claim()
        once = partial(self._thread.begin, claim, self._options.name, admit_again)
        yield from lock.taken(claim, once, self._options.wait, self._workers)
        self._run.claim, self._run.token = claim, claim.token
        claim.before_renewal, self._is_parked = self._park, False

    def _park(self) -> None:
        """Free the thread of a stream that nobody reads. A server may never close its generator."""
        with self._parking:
            since = self._unread_since
            if since is None or time.monotonic() < since + _UNREAD_SECONDS or self.warden.running:
                return
            self._is_parked = True
            follow(self.end(GeneratorExit()))

    def _admit(self, standing: Standing, contents: Contents) -> Admission:
        permit: Permit = admit(self._request, standing, contents)
        self._permit, self._journal, changes = permit, {**permit.journal}, {}
        last = (
            RunNote.of(standing.run_note) if permit.resumes or self._request.is_recovery else None
        )
        if last and last.has_context and not self._note.has_context:
            raise UsageError(
                f"The run on thread {self._thread.id!r} had a context, which is never stored. "
                "Nothing was run. Pass context= again, or give guard() a `context` that returns it."
            )
        if standing.fork_state:
            at, notes = standing.forked_at, standing.fork_notes()
            self._settings[OVERLAY] = overlay_of(
                self._graph, self._thread, at, notes, self._settings.get(WRITES_AS_OF)
            )
            self._settings[compat.CACHE] = None
        if self._request.is_recovery:
            self._note = last or self._note
            self._note.tries += 1
        elif permit.resumes:
            # No checkpoint has these yet, and a step may act on them before one does.
            facts = {"answers": permit.answers, "settings": arguments.storable(self._settings)}
            entry = self._journal[RESUMPTION] = JournalEntry(standing.head_id, "note", facts)
            changes[entry.at, RESUMPTION] = entry
        return Admission(self._note.encoded(), permit.resumes, changes)

    def _new_note(self, *, is_async: bool) -> RunNote:
        keywords, stored = self.keywords, arguments.storable(self._settings)
        own = (key for key, value in arguments.own_settings(self._settings) if value is not None)
        return RunNote(
            is_async,
            has_context=keywords.get("context") is not None,
            unstored=sorted({*own} - stored.keys()),
            recursion_limit=self._given.get("recursion_limit"),
            interrupt_before=_names(keywords.get("interrupt_before")),
            interrupt_after=_names(keywords.get("interrupt_after")),
        )

    def _ending(self, error: BaseException | None) -> Ending:
        if error is None:
            return Ending("paused")
        if isinstance(error, SystemExit) or type(error).__name__ == "GraphDrained":
            return Ending("cut_off")
        if isinstance(error, Exception):
            return Ending("failed", f"{type(error).__name__}: {error}"[:_LONGEST_ERROR])
        return Ending("paused" if self.warden.is_at_rest else "stopped")


def _names(nodes: Any) -> list[str] | str | None:
    return nodes if nodes is None or isinstance(nodes, str) else [*nodes]
