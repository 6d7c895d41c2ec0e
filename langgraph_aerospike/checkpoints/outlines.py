"""Checkpoints without their states, for those who look through a thread's history."""

from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.items import END, SUBGRAPHS
from langgraph_aerospike.checkpoints.model import Outline
from langgraph_aerospike.checkpoints.steps import steps_in
from langgraph_aerospike.storage.keys import to_text
from langgraph_aerospike.storage.snapshot import Snapshot


def outline(snapshot: Snapshot, codec: Codec) -> list[Outline]:
    """Outline every checkpoint: the root namespace first, each namespace newest first."""
    found = [
        (s.live, s.live.details)
        for s in steps_in(snapshot, SUBGRAPHS, END)
        if s.live and s.live.details
    ]
    load = codec.loader(snapshot.parts, [value for _, details in found for value in details])
    return [
        Outline(
            to_text(c.namespace), to_text(c.id), to_text(c.parent), load(rest)["ts"], load(metadata)
        )
        for c, (rest, metadata) in found
    ]
