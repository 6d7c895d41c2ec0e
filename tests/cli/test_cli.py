"""The `langgraph-aerospike` command."""

import re
import sys
from datetime import datetime, timedelta
from functools import partial

import ormsgpack
import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from langgraph_aerospike import UsageError
from langgraph_aerospike.presentation.typed import moment
from tests.support import command
from tests.support.graphs import (
    CHANNELS,
    chat,
    contents,
    counter,
    exchange,
    nested_approval,
    noise,
    on,
    put,
    put_chain,
    say,
    transcript_of,
)
from tests.support.servers import free_ports

DELTA = ("--graph", "tests.support.command:delta_chat")


@pytest.fixture
def cli(capsys, backend, saver):
    return partial(command.run, capsys, backend)


def ids(outcome):
    return [thread["thread_id"] for thread in outcome.json]


def test_threads(cli, saver):
    graph = nested_approval(saver)
    for thread_id, user in [("done", "7"), ("waiting", 7), ("other", "c1")]:
        graph.invoke({}, on(thread_id, user_id=user))
    graph.invoke(Command(resume="yes"), on("done"))
    assert ids(cli("threads", "--json", "--where", "user_id=7")) == ["done", "waiting"]
    chosen = ["threads", "--since", "yesterday", "--where", "user_id=7", "--interrupted"]
    assert re.search(r"waiting +\d{4}-\d\d-\d\d \d\d:\d\d +6 +waiting +user_id=7", cli(*chosen).out)
    assert cli("threads", "--until", "2 days ago").out == "No thread matches.\n"
    limited = cli("threads", "--limit", "2", "--json")
    assert (ids(limited), "more than 2" in limited.err) == (["done", "other"], True)


def test_log_draws_the_branches(cli, saver):
    graph = counter(saver)
    graph.invoke({"n": 0, "until": 3}, on())
    history = list(graph.get_state_history(on()))
    for past, n in [(history[1], 20), (history[2], 10), (history[2], 30)]:
        graph.update_state(past.config, {"n": n})

    def drawn(*words):
        lines = cli("log", *words).out.splitlines()[1:]
        return [re.sub(r"\w{12} \d\d:\d\d +", "", line) for line in lines]

    assert drawn("t") == [
        "* 2 (update) n=30",
        "| * 2 (update) n=10",
        "| | * 3 (update) n=20",
        "| | | * 3 count n=3",
        "| | |/",
        "| | * 2 count n=2",
        "|/ /",
        "|/",
        "* 1 count n=1",
        "* 0 input n=0; until=3",
        "Hidden: 1 that changed nothing. --all shows them.",
    ]
    assert drawn("t@0", "--all") == ["* 0 input n=0; until=3", "* -1 (input)"]
    assert len(cli("log", "t", "--json").json) == 8


@pytest.mark.parametrize("kind", CHANNELS)
def test_reading_without_the_graph_shows_the_whole_or_says_that_it_cannot(cli, saver, kind):
    say(chat(saver, kind), on(), "one", "two")
    assert "reply ai: re: two" in cli("log", "t").out
    shown, compared = cli("show", "t", "--json").json, cli("diff", "t")
    if kind == "delta":
        assert (shown["values"], shown["unknown"]) == ({}, ["messages"])
        assert all("--graph" in cli(name, "t").out for name in ("show", "diff", "log"))
        assert "are the same" not in compared.out
        shown, compared = cli("show", "t", "--json", *DELTA).json, cli("diff", "t", *DELTA)
    assert [message["content"] for message in shown["values"]["messages"]] == exchange("one", "two")
    assert re.search(r"\+ messages\[.*\]\n +ai: re: two", compared.out)


def test_without_the_graph_a_subgraph_and_its_question_can_be_seen(cli, saver):
    nested_approval(saver).invoke({}, on())
    assert 'prepare [waiting] log=["prepare"]; asks ok?' in cli("log", "t").out
    (inside,) = cli("show", "t", "--json").json["subgraphs"]
    assert re.search(r"next +ask\nwaiting +ok\?\nlog:\n +draft", cli("show", inside).out)


def test_reading_imports_nothing_that_stored_data_names(cli, saver, tmp_path, monkeypatch):
    (tmp_path / "named_in_data.py").write_text("class Order: ...")
    monkeypatch.syspath_prepend(tmp_path)
    # The check of the invariants imports it, after this test's run on the other engine.
    monkeypatch.delitem(sys.modules, "named_in_data", raising=False)
    order = ormsgpack.Ext(2, ormsgpack.packb(["named_in_data", "Order", {"number": 7}]))
    put(saver, on(), {"order": order}, owner=order)
    assert cli("show", "t", "--json").json["values"] == {"order": {"number": 7}}
    assert {
        cli(*words).code
        for words in (["log", "t"], ["diff", "t"], ["threads"], ["fork", "t", "--as", "u"])
    } == {0}
    assert "named_in_data" not in sys.modules


def test_stored_text_stays_text(cli, saver, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "400")
    trick = "[blink]x[/nope] :smile: \x1b]0;title\x07\x9b2J\u202e\r"
    put(
        saver,
        put(saver, on(trick), {trick: "before"}),
        {trick: [HumanMessage(trick, id=trick)]},
        **{trick: trick},
    )
    for words in (
        ["threads"],
        ["log", trick],
        ["show", trick],
        ["diff", trick],
        ["show", "nothing"],
        ["pin", trick],
    ):
        for extra in ([], ["--json"]):
            _, out, err = cli(*words, *extra)
            assert "[blink]x[/nope] :smile:" in out + err
            assert not re.search("\x1b]|\x07|\x9b|\u202e|\r]", out + err)


def test_encrypted_threads_need_the_graphs_serde(cli, backend):
    say(chat(backend.open(serde=command.SERDE)), on(), "secret")
    refused = cli("show", "t")
    assert (refused.code, "--graph" in refused.err) == (7, True)
    assert "re: secret" in cli("show", "t", "--graph", "tests.support.command:encrypted_chat").out


def test_fork(cli, saver):
    graph = chat(saver, "delta")
    say(graph, on(), "one", "two")
    before = contents(saver)
    assert "goes on with reply" in cli("fork", "t@3", "--as", "same").out
    assert transcript_of(graph, on("same")) == [*exchange("one"), "two"]
    correction = ("fork", "t@3", "--as", "fixed", "--set", 'messages=["2"]', "--run")
    assert "Pass --graph" in cli(*correction).err
    assert cli("fork", "t@3", "--as", "fixed", "--set", "messages=42", *DELTA).code == 2
    assert cli(*correction, "--live", "reply", *DELTA, "--json").json["config"] == {
        "configurable": {"thread_id": "fixed"}
    }
    assert transcript_of(graph, on("fixed")) == [*exchange("one"), "two", *exchange("2")]
    assert contents(saver) == before


@pytest.mark.parametrize(
    "words",
    [
        ["prune", "t"],
        ["delete", "t"],
        ["delete", "--where", "user_id=c1"],
        ["delete", "--older-than", "now"],
        ["sweep"],
    ],
    ids=" ".join,
)
def test_what_destroys_data_has_a_dry_run_and_asks_first(cli, backend, saver, monkeypatch, words):
    for value in (noise(50_000), 0):
        config = put(saver, on(), {"v": value}, "1", user_id="c1")
    put_chain(saver, config, 3)
    if "now" in words:
        monkeypatch.setattr(
            "langgraph_aerospike.presentation.typed.moment", lambda _: datetime.now()
        )
    before = sorted(map(repr, backend.all_records()))
    assert cli(*words, "--dry-run").out.startswith("Would ")
    assert cli(*words, "--dry-run", "--json").json["dry_run"]
    unasked = cli(*words)
    assert (unasked.code, "--yes" in unasked.err) == (2, True)
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: sys.exit(1))
    assert cli(*words).code == 1
    assert sorted(map(repr, backend.all_records())) == before
    assert cli(*words, "--yes", "--json").json["records"] > 0
    assert len(contents(saver)) == {"prune": 1, "delete": 0, "sweep": 4}[words[0]]


def test_pin_and_unpin(cli, saver):
    put(saver, on(), user_id="c1")
    assert cli("pin", "t").out == "Pinned 't'.\n"
    assert "Pinned, and so kept: 't'" in cli("delete", "--where", "user_id=c1", "--yes").out
    assert cli("unpin", "t", "--json").json == {"threads": ["t"], "pinned": False}
    assert not saver.threads()[0].pinned


def test_doctor(cli, saver):
    saver.setup()
    found = {finding["check"]: finding for finding in cli("doctor", "--json").json}
    fine = ("connection", "version", "indexes", "ttl", "record limit", "persistence")
    assert {found[check]["status"] for check in fine} == {"ok"}
    assert (found["replication"]["status"] == "ok") != (
        "two or more nodes" in str(found["replication"]["cure"])
    )
    assert "0 of 4 ready" in cli("doctor", "--prefix", "unused").out
    down = cli("doctor", "--url", f"aerospike://127.0.0.1:{free_ports(1)[0]}/test")
    assert (down.code, "docker compose up" in " ".join(down.out.split())) == (1, True)


def test_a_mistake_gets_its_cure_and_an_exit_code(cli, backend, saver):
    put(saver, on())
    for words, code, cure in [
        (["show", "u"], 3, "The latest threads are"),
        (["delete", "t", "u", "--yes"], 3, "Nothing was changed"),
        (["delete", "--yes"], 2, "--older-than"),
        (["threads", "--where", "user_id"], 2, "key=value"),
        (["threads", "--where", "a=" + "[" * 10_000], 2, "too many brackets or digits"),
        (["delete", "--yes", "--where", "a=" + "9" * 10_000], 2, "too many brackets or digits"),
        (["fork", "t", "--as", "f", "--set", "a=" + '{"a":' * 10_000], 2, "too many brackets"),
        (["threads", "--since", "whenever"], 2, "yesterday"),
        (["threads", "--prefix", "typo"], 3, backend.prefix),
        (["threads", "--url", "embedded:///typo.db"], 3, "no database file"),
        (["threads", "--url", f"aerospike://127.0.0.1:{free_ports(1)[0]}/test"], 5, "Cannot reach"),
        (["show", "t", "--graph", "nowhere:graph"], 2, "application's folder"),
        (["show", "t", "--graph", "os:sep"], 2, "Name a graph"),
        (["fork", "t", "--as", "t"], 4, "already has history"),
        (["import", "mysql://x"], 2, "postgresql://"),
        (["import", "sqlite:///typo.db"], 5, "Check its URL"),
    ]:
        outcome = cli(*words)
        assert (outcome.code, outcome.out, cure in outcome.err) == (code, "", True), outcome
    assert len(contents(saver)) == 1
    assert not any(name.startswith("typo") for name in backend.engine.describe().indexes)


@pytest.mark.parametrize(
    "text",
    [
        "2025-03-14",
        "20250314",
        "2025/3/14",
        "14.3.2025",
        "3/14/2025",
        "March 14, 2025",
        " 14 mar 2025 ",
    ],
)
def test_dates_as_people_type_them(text):
    assert moment(text) == datetime(2025, 3, 14).astimezone()


def test_times_as_people_type_them():
    now = datetime.now().astimezone()
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    assert (
        moment("2025-03-14T09:30Z").isoformat()
        == datetime.fromisoformat("2025-03-14T09:30Z").astimezone().isoformat()
    )
    assert moment("Today") == today
    assert (moment("1y").year, moment("12mo").month) == (now.year - 1, now.month)
    assert moment("yesterday").strftime("%F %R") == f"{today - timedelta(days=1):%F} 00:00"
    assert moment("yesterday 3pm").strftime("%R") == "15:00"
    assert {moment(text).strftime("%A %R") for text in ("monday", "last monday")} == {
        "Monday 00:00"
    }
    for text, hours in [
        ("12h", 12),
        ("30d", 720),
        ("3 days ago", 72),
        ("2 weeks", 336),
        ("2w", 336),
        ("90 min", 1.5),
    ]:
        assert abs(now - moment(text) - timedelta(hours=hours)) < timedelta(minutes=61)


@pytest.mark.parametrize(
    "text", ["01/02/2025", "30", "2025-13-01", "", "soon", "last week", "2026-13-01 10:00 UTC"]
)
def test_a_time_that_is_not_clear_is_refused(text):
    with pytest.raises(UsageError):
        moment(text)
