"""What a chat service needs of its threads: titles, owners, pages, an inbox and a health check."""

import time
from datetime import timedelta
from functools import partial

import pytest
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_aerospike import ConflictError, UnavailableError, UsageError
from langgraph_aerospike.checkpoints import ForkOrigin
from langgraph_aerospike.saver import threads_of
from tests.support import command
from tests.support.backend import before_next, count_calls, intercept
from tests.support.graphs import Log, as_run, contents, nested_approval, noise, on, prose, put
from tests.support.keys import KEY


def ids(threads):
    return [thread.thread_id for thread in threads]


def asking(saver, *questions):
    builder = StateGraph(Log)
    for n, question in enumerate(questions):
        builder.add_node(f"n{n}", lambda _, q=question: {"log": [interrupt(q)]})
        builder.add_edge(START, f"n{n}")
    return builder.compile(checkpointer=saver)


def fork(saver, source, target):
    threads_of(saver)[source].copy_to(target, origin=ForkOrigin("", 0))


def test_a_thread_that_a_manager_approves_stays_the_customers(saver):
    saver.update_thread("t", metadata={"user_id": "c100", "title": "Headphones"})
    (new,) = saver.threads(filter={"user_id": "c100"})
    assert (new.checkpoints, saver.get_tuple(on()), list(saver.list(None))) == (0, None, [])
    graph = nested_approval(saver)
    graph.invoke({}, on(user_id="c100", plan="free", run_id="first"))
    graph.invoke(Command(resume="yes"), on(user_id="manager", plan="paid", run_id="second"))
    assert saver.threads(filter={"user_id": "manager"}) == []
    fixed = {"user_id": "c100", "title": "Headphones"}
    assert saver.threads()[0].metadata == {**fixed, "plan": "free", "run_id": "first"}
    assert saver.get_tuple(on()).metadata["user_id"] == "manager"
    saver.delete_for_runs(["second"])
    saver.prune(["t"])
    assert saver.threads()[0].metadata == {**fixed, "plan": "free", "run_id": "first"}
    assert saver.delete_threads(filter={"user_id": "c100"}).threads == ["t"]
    put(saver, on(), user_id="c200")
    assert saver.threads()[0].metadata == {"user_id": "c200"}


def test_a_removed_key_stays_removed_until_it_is_set_again(saver):
    first = put(saver, on(), email="a@example.com", run_id="1")
    saver.update_thread("t", metadata={"email": None, "run_id": None, "tags": ["a", "b"]})
    put(saver, first, email="a@example.com", run_id="2")
    assert saver.threads()[0].metadata == {"tags": ["a", "b"]}
    saver.delete_for_runs(["2"])
    assert saver.threads(filter={"email": "a@example.com"}) == []
    saver.update_thread("t", metadata={"email": "b@example.com"})
    assert ids(saver.threads(filter={"email": "b@example.com", "tags": ["a", "b"]})) == ["t"]


def test_a_rename_changes_nothing_else(backend):
    saver = backend.open(ttl=timedelta(hours=1))
    graph = nested_approval(saver)
    graph.invoke({}, on())
    put(saver, on("newer"))
    (_, before), history = saver.threads(), contents(saver)
    notes = prose(50_000)
    backend.open().update_thread("t", metadata={"title": "Refund", "notes": notes})
    _, after = backend.open().threads()
    assert after.metadata == {"title": "Refund", "notes": notes}
    assert (after.cursor, after.interrupts) == (before.cursor, before.interrupts)
    assert abs(after.expires_at - before.expires_at) <= timedelta(seconds=2)
    assert contents(saver) == history
    assert graph.invoke(Command(resume="yes"), on())["log"][-1] == "finish"


def test_a_thread_that_has_only_a_title_expires_and_is_erased(backend):
    saver = backend.open(ttl=timedelta(hours=1))
    saver.update_thread("t", metadata={"user_id": "c1", "notes": prose(50_000)})
    assert saver.threads()[0].expires_at is not None
    assert saver.delete_threads(filter={"user_id": "c1"}).threads == ["t"]
    assert (saver.threads(), backend.parts()) == ([], {})


def test_a_rename_and_a_run_that_race_both_count(backend):
    saver, other = backend.open(), backend.open()
    before_next(saver, "swap", lambda: put(other, on(), user_id="c1"))
    saver.update_thread("t", metadata={"title": "one"})
    before_next(other, "swap", lambda: saver.update_thread("t", metadata={"title": "two"}))
    put(other, on(), title="from the run", plan="paid")
    assert saver.threads()[0].metadata == {"user_id": "c1", "title": "two", "plan": "paid"}


def test_a_late_run_does_not_take_the_title_of_a_new_thread_along(saver):
    old = as_run(saver, put(saver, on()))
    saver.delete_thread("t")
    saver.update_thread("t", metadata={"title": "New"})
    with pytest.raises(ConflictError):
        put(saver, old)
    assert saver.threads()[0].metadata == {"title": "New"}


def test_a_copy_keeps_what_was_set_on_either_side(saver):
    put(saver, on(), plan="free")
    saver.update_thread("t", metadata={"user_id": "c1", "title": "Old"})
    saver.update_thread("copy", metadata={"title": "New"})
    saver.copy_thread("t", "copy")
    put(saver, on("copy"), user_id="manager", title="from the run")
    (copy,) = saver.threads(filter={"title": "New"})
    assert copy.metadata == {"plan": "free", "user_id": "c1", "title": "New"}


@pytest.mark.parametrize(
    "metadata", [None, "title", {1: "a"}, {"": 1}, {"step": 1}, {"\0fixed": 1}, {"a": object()}]
)
def test_metadata_that_cannot_be_a_threads_is_refused(embedded, metadata):
    saver = embedded.open()
    with pytest.raises(UsageError):
        saver.update_thread("t", metadata=metadata)
    assert embedded.all_records() == []


def test_pages_have_no_repeat_or_gap_among_equal_times(saver, monkeypatch):
    start = time.time() - 60
    with monkeypatch.context() as patch:
        for n in range(90):
            # Some times are equal, and some differ by less than a datetime can show.
            patch.setattr(time, "time", lambda n=n: start + n % 2 + n % 3 * 3e-7)
            put(saver, on(f"é/{n}"), user_id="c1")
    everything = saver.threads()
    for search in ({}, {"filter": {"user_id": "c1"}, "forks": False}):
        seen, after = [], None
        while page := saver.threads(**search, limit=17, after=after):
            seen += page
            after = page[-1].cursor if len(seen) % 2 else page[-1]
        assert (seen, len(seen)) == (everything, 90)
    saver.delete_thread(everything[9].thread_id)
    put(saver, on(everything[0].thread_id))
    assert saver.threads(after=everything[9], limit=5) == everything[10:15]


def test_a_cursor_that_is_not_whole_is_refused(embedded):
    saver = embedded.open()
    put(saver, on("a long id"))
    (thread,) = saver.threads(after="")
    assert saver.threads(after=f" {thread.cursor}\n") == []
    for bad in (*(thread.cursor[:n] for n in range(1, len(thread.cursor))), "a long id", "é", 7):
        with pytest.raises(UsageError, match="whole cursor"):
            saver.threads(after=bad)


def test_an_inbox_has_the_open_questions_and_loads_no_state(backend):
    graph = asking(backend.open(), {"refund": 30}, "Sure?")
    asked = graph.invoke({"cargo": noise(100_000)}, on())["__interrupt__"]
    saver = backend.open()
    calls = count_calls(saver)
    (thread,) = saver.threads(interrupted=True)
    assert calls.keys() == {"sample", "found"}
    assert {q.id: q for q in thread.interrupts} == {q.id: q for q in asked}
    first, second = thread.interrupts
    graph.invoke(Command(resume={first.id: "yes"}), on())
    saver.copy_thread("t", "copy")
    assert [t.interrupts for t in saver.threads()] == [(second,), (second,)]
    graph.invoke(Command(resume={second.id: "yes"}), on())
    assert saver.threads()[0].interrupts == ()


def test_questions_that_are_large_nested_or_passed_over(saver):
    ask = task(lambda: interrupt("from a task"))
    graphs = {
        "large": asking(saver, prose(100_000)),
        "subgraph": nested_approval(saver),
        "task": entrypoint(checkpointer=saver)(lambda _: ask().result()),
    }
    asked = {
        name: graph.invoke({}, on(name))["__interrupt__"][:1] for name, graph in graphs.items()
    }
    assert {t.thread_id: list(t.interrupts) for t in saver.threads()} == asked
    put(saver, saver.get_tuple(on("subgraph")).config)
    assert saver.threads()[0].interrupts == ()


def test_a_waiting_thread_is_listed_without_the_serde_of_its_questions(embedded, caplog):
    asking(embedded.open(serde=command.SERDE), "secret?").invoke({}, on())
    (thread,) = embedded.open().threads()
    assert (thread.interrupted, thread.interrupts) == (True, ())
    assert "without its questions" in caplog.text


def test_forks_stay_out_of_the_sidebar_and_the_inbox_unread(saver):
    nested_approval(saver).invoke({}, on(user_id="c1"))
    for n in range(10):
        fork(saver, "t", f"fork{n}")
    put(saver, on("fork9"))
    calls = count_calls(saver)
    for search in ({}, {"interrupted": True}, {"filter": {"user_id": "c1"}}):
        assert ids(saver.threads(**search, forks=False)) == ["t"]
    # A search looks twice at what has just been written.
    assert calls["found"] <= 2 * 3
    assert [t.forked_from for t in saver.threads()] == [*["t"] * 10, None]
    assert len(saver.delete_threads(filter={"user_id": "c1"}).threads) == 11


def test_titles_questions_and_origins_are_encrypted(backend):
    saver = backend.open(encryption_keys=[KEY])
    saver.update_thread("secret id", metadata={"secret key": "secret title"})
    asking(saver, "secret question").invoke({}, on("secret id"))
    fork(saver, "secret id", "fork")
    assert b"secret" not in backend.plain_bytes()
    found, _ = saver.threads(filter={"secret key": "secret title"})
    assert (found.forked_from, found.interrupts[0].value) == ("secret id", "secret question")


def test_threads_in_format_1(sample):
    before = sample.threads()
    assert [sample.threads(after=t, limit=1, forks=False) for t in before[:-1]] == [
        [t] for t in before[1:]
    ]
    (paused,) = sample.threads(interrupted=True)
    assert paused.interrupts == nested_approval(sample).get_state(on("paused")).interrupts != ()
    for thread in before:
        sample.update_thread(thread.thread_id, metadata={"title": "Old"})
    after = sample.threads(filter={"title": "Old"})
    assert [(t.cursor, t.interrupts) for t in after] == [(t.cursor, t.interrupts) for t in before]
    assert ids(sample.threads(filter={"user_id": "c100"})) == ["chat"]


def test_one_thread_is_described_as_the_list_does(backend):
    writer = backend.open()
    asking(writer, "Refund?").invoke({"cargo": noise(100_000)}, on(7))
    writer.update_thread(7, metadata={"user_id": "c1"})
    saver = backend.open()
    listed, calls = saver.threads(), count_calls(saver)
    assert ([saver.get_thread(7)], calls) == (listed, {"read": 1})
    writer.delete_thread(7)
    assert (saver.get_thread(7), saver.get_thread("nobody")) == (None, None)


async def test_the_async_twins(saver):
    for name in "ab":
        await saver.aupdate_thread(name, metadata={"title": name})
    (first,) = await saver.athreads(limit=1)
    assert ids([first, *await saver.athreads(after=first, forks=False)]) == ["b", "a"]
    assert await saver.aget_thread("b") == first
    assert await saver.aping() > 0


def test_ping_asks_the_server_each_time(saver):
    calls = count_calls(saver)
    assert min(saver.ping(), saver.ping()) > 0
    assert calls == {"read": 2}

    def cut(*_):
        raise UnavailableError("no answer")

    intercept(saver, cut)
    with pytest.raises(UnavailableError):
        saver.ping()


def test_the_commands_take_a_thread_that_has_only_a_title(capsys, embedded):
    cli, saver = partial(command.run, capsys, embedded), embedded.open()
    asking(saver, "Refund?").invoke({"log": ["tea"]}, on())
    saver.update_thread("new", metadata={"title": "New"})
    assert "title=New" in cli("threads").out
    assert [t["thread_id"] for t in cli("threads", "--json", "--grep", "tea").json] == ["t"]
    assert [cli(name, "new").code for name in ("log", "show", "messages", "pin")] == [3, 3, 3, 0]
    assert cli("delete", "new", "--yes", "--json").json["threads"] == ["new"]


def test_the_command_pages_and_shows_questions_and_origins(capsys, backend, saver):
    cli = partial(command.run, capsys, backend, "threads")
    asking(saver, "Refund \x1b[2J?").invoke({}, on())
    fork(saver, "t", "debug")
    first = cli("--limit", "1")
    assert "forked from t" in first.out
    assert "asks Refund \\x1b[2J?" in first.out
    (rest,) = cli("--json", first.err.split()[-1]).json
    assert (rest["thread_id"], rest["interrupts"][0]["value"]) == ("t", "Refund \x1b[2J?")
    assert cli("--json", "--no-forks").json == [rest]
    assert cli("--after", "t").code == 2


def test_the_command_runs_a_fork_with_the_settings_of_the_last_run(capsys, embedded):
    graph = command.greeter.copy({"checkpointer": embedded.open()})
    graph.invoke({}, on(user_id="c100"))
    words = ["t@0", "--as", "again", "--run", "--graph", "tests.support.command:greeter"]
    words += ["--live", "greet"]
    assert command.run(capsys, embedded, "fork", *words).out.endswith("has ended.\n")
    assert graph.get_state(on("again")).values["log"] == ["c100"]
