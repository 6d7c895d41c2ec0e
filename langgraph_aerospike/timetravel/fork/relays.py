"""Savers that are lent to a graph for one call, to show it something other than what is stored."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from langgraph_aerospike import compat
from langgraph_aerospike.compat import DeltaChannelHistory, LoadedTranscript, TranscriptRef
from langgraph_aerospike.saver import AerospikeSaver


class Relay(BaseCheckpointSaver[Any]):
    """Reads a checkpoint's past from the real saver. A subclass writes only sync methods."""

    def __init__(self, saver: AerospikeSaver) -> None:
        super().__init__(serde=saver.serde)
        self.saver = saver

    def source_of(self, config: RunnableConfig) -> RunnableConfig:
        """Return where a checkpoint's past is stored."""
        return config

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        stored = self.source_of(config)
        return self.saver.get_delta_channel_history(config=stored, channels=channels)

    def get_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> LoadedTranscript:
        return self.saver.get_transcript(config=self.source_of(config), ref=ref)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.saver.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        """The real saver has the graph's allowlist already."""
        return self

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def aput(self, *args: Any, **options: Any) -> RunnableConfig:
        return await asyncio.to_thread(self.put, *args, **options)

    async def aput_writes(self, *args: Any, **options: Any) -> None:
        await asyncio.to_thread(self.put_writes, *args, **options)

    async def aget_delta_channel_history(self, **options: Any) -> Mapping[str, DeltaChannelHistory]:
        return await asyncio.to_thread(self.get_delta_channel_history, **options)

    async def aget_transcript(self, **options: Any) -> LoadedTranscript:
        return await asyncio.to_thread(self.get_transcript, **options)


class _OneCheckpoint(Relay):
    """Gives one checkpoint, whatever is asked for."""

    def __init__(self, saver: AerospikeSaver, saved: CheckpointTuple) -> None:
        super().__init__(saver)
        self._saved = saved

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple:
        return self._saved


def tasks_of(graph: Any, saver: AerospikeSaver, saved: CheckpointTuple) -> Any:
    """Ask the graph which tasks it would make of a checkpoint, which need not be stored."""
    relay = _OneCheckpoint(saver, saved._replace(pending_writes=[]))
    return graph.get_state(compat.lending(relay, saved.config)).tasks
