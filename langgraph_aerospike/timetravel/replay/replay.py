"""Running a stored branch through today's graph, on a saver that stores nothing."""

from collections.abc import Mapping
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from langgraph_aerospike import compat, schedules
from langgraph_aerospike.compat import DeltaSnapshot, TranscriptRef
from langgraph_aerospike.errors import UnavailableError, UsageError
from langgraph_aerospike.overlay import Overlay
from langgraph_aerospike.reports import ReplayReport
from langgraph_aerospike.runs import OVERLAY, OVERSEER, unguarded
from langgraph_aerospike.runtime import Plan, Wait
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.timetravel.fork.relays import Relay
from langgraph_aerospike.timetravel.frames import Frame
from langgraph_aerospike.timetravel.histories import Histories
from langgraph_aerospike.timetravel.references import Ref
from langgraph_aerospike.timetravel.replay.likeness import Likeness
from langgraph_aerospike.timetravel.replay.reach import live_names
from langgraph_aerospike.timetravel.replay.recording import RecordedStep, Recording
from langgraph_aerospike.timetravel.replay.replayer import Compare, Divergence, Replayer, Track
from langgraph_aerospike.timetravel.replay.run_setup import RunSetup


def replay_of(
    histories: Histories,
    ref: Ref,
    live: Any = (),
    compare: Compare | None = None,
    config: Mapping[str, Any] | None = None,
    context: Any = None,
) -> Plan[ReplayReport]:
    if not (compare is None or callable(compare)):
        raise UsageError("compare takes a function of the recorded result and today's.")

    def read() -> tuple[Recording, RunSetup]:
        # Looking at a thread is no use of it.
        unused = Histories(histories.saver, histories.graph, extends_ttls=False)
        history = unused[ref]
        if history.tip.namespace:
            raise UsageError(f"{history.ref} is inside a subgraph. Replay the step that called it.")
        recording, info = history.recording(), unused.existing(history.thread_id)
        names = live_names(live)
        return recording, RunSetup.of(
            unused, info, recording, names, config, context, may_run=bool(names)
        )

    recording, setup = yield Wait.blocking(read)
    thread_id = recording.tree.id
    if recording.problem:
        return ReplayReport(thread_id, same=False, problem=recording.problem)
    replayer = Replayer(setup.live, compare)
    yield from run_through(recording, setup, histories.saver, replayer)
    if not (found := replayer.divergence):
        return ReplayReport(thread_id, same=True)
    at = found.step.frame.outline
    step = at.metadata.get("step", -1) + 1
    return ReplayReport(
        thread_id, False, recording.tree.ref(at), step, *found[1:], replayer.problem
    )


def run_through(
    recording: Recording, setup: RunSetup, saver: AerospikeSaver, replayer: Replayer
) -> Plan[None]:
    """Start a run at each checkpoint that an input, an update or a `Command` has made."""
    graph, steps, position = unguarded(setup.graph), recording.steps, 0
    own = {OVERSEER: replayer, OVERLAY: Overlay()}
    replayer.likeness.worded = (wordings := _Wordings()).texts
    while position < len(steps) and not replayer.divergence:
        step, track = steps[position], Track(steps, position)
        if step.tasks and (missing := schedules.missing_nodes(graph, step.frame.saved.checkpoint)):
            replayer.divergence = Divergence(step, missing[0], "route", missing, [])
        elif step.tasks:
            config = setup.config(recording.tree.id, step.frame.outline.metadata, **own)
            config["recursion_limit"] = max(config.get("recursion_limit", 0), 10_000, len(steps))
            config["callbacks"] = [wordings] if setup.live else None
            replayer.begin(track)
            lent = compat.lending(_Playback(saver, step, replayer), config)
            try:
                yield setup.run(graph, None, lent, durability="exit")
            except UnavailableError:
                raise
            except Exception as error:
                replayer.end(error)
            else:
                replayer.end(None)
        position = track.position + (not track.is_halted)


class _Wordings(BaseCallbackHandler):
    """Notes what models write, which a node may put into the state as plain text."""

    def __init__(self) -> None:
        self.texts: set[str] = set()

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        replies = (getattr(one, "message", one) for some in response.generations for one in some)
        self.texts.update(reply.text.strip() for reply in replies)


class _Playback(Relay):
    """Gives a run the recorded state to begin with, and drops all that it saves."""

    def __init__(self, saver: AerospikeSaver, first: RecordedStep, replayer: Replayer) -> None:
        super().__init__(saver)
        self._first, self._replayer = first, replayer

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if not (namespace := config["configurable"].get("checkpoint_ns")):
            return _seed(self._first.frame, self._first.given)
        call = self._replayer.next_call_in(namespace)
        return _seed(call.before, []) if call and call.before else None

    def put(self, config: RunnableConfig, *_: Any, **__: Any) -> RunnableConfig:
        return config

    def put_writes(self, *_: Any, **__: Any) -> None:
        pass


def _seed(frame: Frame, writes: list[Any]) -> CheckpointTuple:
    stored, own = frame.stored, Likeness().in_new_ids
    whole = {
        name: value
        for name, value in frame.channels.items()
        if name not in stored or type(stored[name]) in (DeltaSnapshot, TranscriptRef)
    }
    checkpoint = own({**frame.saved.checkpoint, "channel_values": stored | whole})
    checkpoint["updated_channels"] = None
    metadata: Any = {"source": "loop", "step": frame.outline.metadata.get("step", -1)}
    return CheckpointTuple(frame.saved.config, checkpoint, metadata, None, own(writes))
