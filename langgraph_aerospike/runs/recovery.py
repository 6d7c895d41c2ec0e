"""Finishing the runs that were cut off, and settling their steps in doubt."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command
from msgspec.structs import replace

from langgraph_aerospike.checkpoints import (
    RESUMPTION,
    Contents,
    JournalChanges,
    JournalEntry,
    Standing,
    ThreadQuery,
    settings_in,
)
from langgraph_aerospike.errors import (
    ConflictError,
    NotFoundError,
    SaverError,
    ThreadBusyError,
    UsageError,
)
from langgraph_aerospike.reports import IN_DOUBT, Progress, RecoveryReport, ThreadInfo
from langgraph_aerospike.runs.admission import NotCutOffError
from langgraph_aerospike.runs.attempt import RECOVERY
from langgraph_aerospike.runs.model import GuardOptions, RunNote, updates_in
from langgraph_aerospike.runtime import Plan, Wait, afollow, follow
from langgraph_aerospike.saver import AerospikeSaver, threads_of

_RUNS_AT_ONCE = 8


class Restart(NamedTuple):
    """The arguments with which to run a thread in its application's place."""

    config: RunnableConfig
    keywords: dict[str, Any]
    note: RunNote


class Recovery:
    """One call of `recover` or `settle`."""

    def __init__(self, graph: Any, options: GuardOptions, saver: AerospikeSaver) -> None:
        self._graph, self._options, self._threads = graph, options, threads_of(saver)
        self._report = RecoveryReport()

    def run(self, progress: Progress | None) -> RecoveryReport:
        found = self._candidates()
        with ThreadPoolExecutor(_RUNS_AT_ONCE) as pool:
            for done, _ in enumerate(pool.map(follow, map(self._recovered, found)), 1):
                if progress:
                    progress(done, len(found))
        return self._report

    async def arun(self, progress: Progress | None) -> RecoveryReport:
        found, done = await asyncio.to_thread(self._candidates), 0
        waiting = iter(found)

        async def work() -> None:
            nonlocal done
            for info in waiting:
                await afollow(self._recovered(info))
                done += 1
                if progress:
                    progress(done, len(found))

        await asyncio.gather(*(work() for _ in range(_RUNS_AT_ONCE)))
        return self._report

    def settle(
        self, thread_id: str, step: str | None, *, happened: bool, result: Any, resumes: bool
    ) -> Plan[ThreadInfo]:
        def decide(standing: Standing) -> JournalChanges:
            key, entry = self._chosen(thread_id, standing, step)
            if happened:
                self._check_result(entry, result)
                entry = replace(entry, state="done", facts={**entry.facts, "result": result})
            elif entry.facts.get("answers"):
                entry = replace(entry, state="asked")
            return {(entry.at, key): entry if entry.state != "open" else None}

        thread = self._threads[thread_id]
        yield Wait.blocking(partial(thread.settle, decide))
        info: ThreadInfo = yield Wait.blocking(thread.info)
        # A fork that is held goes on when it is rebased again.
        if resumes and not info.in_doubt and info.fork_state != "held":
            try:
                yield from self._resumed(info)
            except (NotCutOffError, ThreadBusyError):
                # Another worker's recovery has got there first.
                return (yield Wait.blocking(thread.info))  # type: ignore[no-any-return]
            info = yield Wait.blocking(thread.info)
        return info

    def restart(self, info: ThreadInfo) -> Restart:
        """Raise if the run would lack something that the last one had."""
        thread, options = self._threads[info.thread_id], self._options
        stored_note, entry = thread.standing(
            lambda now: (now.run_note, now.journal().get(RESUMPTION))
        )
        note = RunNote.of(stored_note)
        settings = entry.facts["settings"] if entry else thread.read(_last_settings)
        given: Mapping[str, Any] = (options.config(info) if options.config else None) or {}
        config: Any = {**given} if "configurable" in given else {"configurable": given}
        config["configurable"] = {**settings, **config["configurable"], "thread_id": info.thread_id}
        if note and (lost := {*note.unstored} - config["configurable"].keys()):
            raise UsageError(
                f"The run on thread {info.thread_id!r} had the setting(s) "
                f"{', '.join(sorted(lost))}, which cannot be stored. Nothing was run. Give guard() "
                "a `config` that returns them."
            )
        context = options.context(info) if options.context else None
        if context is None and (note.has_context if note else self._graph.context_schema):
            raise UsageError(
                f"The run on thread {info.thread_id!r} needs a context, which is never stored. "
                "Nothing was run. Give guard() a `context` that returns it."
            )
        note = note or RunNote()
        if note.recursion_limit:
            config.setdefault("recursion_limit", note.recursion_limit)
        breakpoints = {
            "interrupt_before": note.interrupt_before,
            "interrupt_after": note.interrupt_after,
        }
        return Restart(config, {"context": context, **breakpoints}, note)

    def _candidates(self) -> list[ThreadInfo]:
        query = ThreadQuery(forks=False, statuses={"cut_off", IN_DOUBT})
        found = self._threads.find(query, None, partial(self._note_failure, ""))
        return [info for info in reversed(found) if info.graph == self._options.name]

    def _recovered(self, info: ThreadInfo) -> Plan[None]:
        thread_id = info.thread_id
        try:
            if not info.in_doubt:
                yield from self._resumed(info)
                self._report.resumed.append(thread_id)
        except (NotCutOffError, ThreadBusyError):
            return
        except Exception as error:
            info = yield from self._after_failure(info)
            if not info.in_doubt:
                self._note_failure(thread_id, f"{type(error).__name__}: {error}")
        if info.in_doubt:
            self._report.in_doubt.append(thread_id)
            self._report.doubts[thread_id] = info.in_doubt

    def _after_failure(self, info: ThreadInfo) -> Plan[ThreadInfo]:
        try:
            return (yield Wait.blocking(self._threads[info.thread_id].info)) or info
        except SaverError:
            # The run's own error is reported in its place.
            return info

    def _resumed(self, info: ThreadInfo) -> Plan[None]:
        config, keywords, note = yield Wait.blocking(partial(self.restart, info))
        if note.untracked:
            raise UsageError(
                f"The run on thread {info.thread_id!r} had set {', '.join(note.untracked)}, which "
                "no checkpoint holds. Nothing was run. Resume it yourself, and give the values "
                "again: "
                "invoke(Command(update={...}), config)."
            )
        config["configurable"][RECOVERY] = True
        # A graph's nodes and middleware may work only in the way that it was run.
        if note.is_async:
            yield Wait.on_a_loop(partial(self._graph.ainvoke, None, config, **keywords))
        else:
            yield Wait.blocking(partial(self._graph.invoke, None, config, **keywords))

    def _note_failure(self, thread_id: str, reason: str) -> None:
        self._report.failed.append(thread_id)
        self._report.reasons[thread_id] = reason

    def _chosen(
        self, thread_id: str, standing: Standing, step: str | None
    ) -> tuple[str, JournalEntry]:
        if standing.owner and standing.owner != self._options.name:
            raise ConflictError(
                f"Thread {thread_id!r} belongs to the graph {standing.owner!r}. Settle it there."
            )
        entries = {} if standing.status == "running" else standing.open_entries()
        chosen = [
            pair for pair in entries.items() if step in (None, pair[0], pair[1].facts["name"])
        ]
        if len(chosen) == 1:
            return chosen[0]
        if not entries:
            raise NotFoundError(
                f"Thread {thread_id!r} has no step in doubt. It may be settled already."
            )
        steps = ", ".join(f"{key} ({entry.facts['name']})" for key, entry in entries.items())
        raise UsageError(f"Name one of the steps in doubt, by its id: {steps}.")

    def _check_result(self, entry: JournalEntry, result: Any) -> None:
        """What the graph would ignore or fail on is refused while it can still be corrected."""
        try:
            self._threads.codec.dump(result, "result")
        except TypeError as error:
            raise UsageError(f"The serde cannot store that result: {error}.") from error
        graph, facts = self._graph, entry.facts
        is_state = hasattr(graph, "builder") and "__root__" not in graph.channels
        if facts["kind"] != "node" or not (is_state and facts["is_root"]) or result is None:
            return
        named = [key for key, _ in updates_in(result)]
        if not (named or isinstance(result, Command | dict)) or {*named} - graph.channels.keys():
            raise UsageError(
                f"The result of the node {facts['name']!r} is what it would have returned: a dict "
                f"with some of {', '.join(graph.stream_channels_list)}. Nothing was changed."
            )


def _last_settings(contents: Contents) -> dict[str, Any]:
    return settings_in(contents.root_lineage())
