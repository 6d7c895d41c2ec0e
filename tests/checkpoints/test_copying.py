"""`copy_thread`."""

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from langgraph_aerospike import ConflictError, NotFoundError
from tests.support.backend import before_next
from tests.support.graphs import (
    CHANNELS,
    chat,
    contents,
    exchange,
    nested_approval,
    noise,
    on,
    prose,
    put,
    say,
)


@pytest.mark.parametrize("kind", CHANNELS)
def test_a_copy_has_every_branch_and_outlives_its_source(backend, kind):
    saver, texts = backend.open(), [prose(6000, n) for n in range(12)]
    graph = chat(saver, kind)
    say(graph, on(user_id="c1"), *texts)
    past = list(graph.get_state_history(on()))[6]
    graph.update_state(past.config, {"messages": [HumanMessage("fork")]})
    before = contents(saver), [state.values for state in graph.get_state_history(on())]
    saver.copy_thread("t", "copy")
    saver.delete_thread("t")
    graph = chat(backend.open(), kind)
    assert (
        contents(graph.checkpointer, "copy"),
        [s.values for s in graph.get_state_history(on("copy"))],
    ) == before
    assert say(graph, on("copy"), "more") == [*exchange(*texts[:10]), "fork", *exchange("more")]
    assert [thread.thread_id for thread in saver.threads(filter={"user_id": "c1"})] == ["copy"]


def test_a_copy_of_a_paused_subgraph_resumes_by_itself(saver):
    graph = nested_approval(saver)
    graph.invoke({"cargo": noise(100_000)}, on())
    saver.copy_thread("t", "copy")
    assert len(saver.threads(interrupted=True)) == 2
    for thread_id in ("copy", "t"):
        assert graph.invoke(Command(resume=thread_id), on(thread_id))["log"] == [
            "prepare",
            "draft",
            thread_id,
            "finish",
        ]


def test_a_target_with_history_or_a_missing_source_is_an_error(saver):
    put(saver, on(), {"n": 1})
    put(saver, on("taken"), {"n": 2})
    before = contents(saver, "taken")
    for target in ("taken", "t"):
        with pytest.raises(ConflictError, match=f"'{target}' already has history"):
            saver.copy_thread("t", target)
    with pytest.raises(NotFoundError, match="'nothing' does not exist"):
        saver.copy_thread("nothing", "new")
    assert contents(saver, "taken") == before


def test_a_source_that_is_pruned_during_the_copy_is_copied_as_it_then_is(backend):
    saver, copier = backend.open(), backend.open()
    put(saver, put(saver, on(), {"v": noise(50_000)}), {"v": noise(50_000, 1)})
    before_next(copier, "swap", lambda: saver.prune(["t"]))
    copier.copy_thread("t", "copy")
    assert contents(backend.open(), "copy") == contents(saver)
