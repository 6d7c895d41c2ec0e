"""A saver that wraps this one, and forwards only LangGraph's basic methods."""

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import EmptyInputError

from langgraph_aerospike import NotFoundError
from tests.support.graphs import chat, exchange, id_of, on, say, transcript_of


class Wrapper(BaseCheckpointSaver):
    """Like the Agent Server's, it rebuilds a DeltaChannel by walking parents with `get_tuple`."""

    def __init__(self, inner):
        super().__init__(serde=inner.serde)
        for name in ("get_tuple", "aget_tuple", "put", "put_writes", "get_next_version"):
            setattr(self, name, getattr(inner, name))


@pytest.mark.parametrize("turns", [2, 14], ids=["from the start", "from a snapshot"])
@pytest.mark.parametrize("keep", [1, 4])
async def test_a_pruned_delta_channel_keeps_its_state(saver, turns, keep):
    graph, texts = chat(Wrapper(saver), "delta"), [str(n) for n in range(turns)]
    say(graph, on(), *texts)
    saver.prune(["t"], keep_last=keep)
    saver.copy_thread("t", "copy")
    assert transcript_of(graph, on()) == exchange(*texts)
    assert len((await graph.aget_state(on())).values["messages"]) == 2 * turns
    assert say(graph, on("copy"), "more") == exchange(*texts, "more")


def test_what_is_left_of_a_pruned_checkpoint_does_not_pass_for_a_state(saver):
    graph = chat(saver, "delta")
    say(graph, on(), "one")
    saver.prune(["t"])
    parent = saver.get_tuple(on()).parent_config
    assert [channel for _, channel, _ in saver.get_tuple(parent).pending_writes] == ["messages"]
    assert saver.get_tuple(on(checkpoint_id=id_of(parent))) is None
    with pytest.raises(NotFoundError, match="was pruned"):
        graph.get_state(parent)
    with pytest.raises(EmptyInputError):
        graph.invoke(None, parent)
