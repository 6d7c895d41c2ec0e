"""What `log`, `show`, `diff`, `messages` and `threads` make of each kind of thread."""

import re
import shlex
import uuid
from datetime import UTC, date, time, timedelta
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import SecretStr

from langgraph_aerospike import TimeTravel
from langgraph_aerospike.cli.app import main
from langgraph_aerospike.credentials import masked
from tests.support import command
from tests.support.graphs import (
    CHANNELS,
    Log,
    chain,
    chat,
    chat_schema,
    exchange,
    nested_approval,
    note,
    on,
    put,
    say,
)

every_channel = pytest.mark.parametrize("kind", CHANNELS)


@pytest.fixture
def cli(capsys, backend, saver):
    return partial(command.run, capsys, backend)


def test_what_a_resuming_command_does_belongs_to_the_step_that_it_resumed(cli, saver):
    builder = StateGraph(Log).add_node("a", note("a")).add_node("extra", note("extra"))
    builder.add_node("ask", lambda state: {"log": [interrupt("ok?")]})
    graph = builder.add_edge(START, "a").add_edge("a", "ask").compile(checkpointer=saver)
    graph.invoke({}, on())
    graph.invoke(Command(resume="yes", update={"log": ["note"]}, goto="extra"), on())
    travel = TimeTravel(graph)
    assert [(e.ran, [c.after for c in e.changes]) for e in travel.log("t")[:2]] == [
        (("ask", "extra"), ["note", "yes", "extra"]),
        (("a",), ["a"]),
    ]
    assert travel.find("t", lambda state: "note" in state["log"]) == travel.log("t")[0].config
    assert cli("log", "t", "--json").json[0]["ran"] == ["ask", "extra"]


def test_a_deferred_node_is_shown_once_without_the_graph(cli, saver):
    builder = StateGraph(Log).add_node("sum", note("sum"), defer=True)
    for name in ("fast", "slow1", "slow2"):
        builder.add_node(name, note(name))
    for edge in [(START, "fast"), (START, "slow1"), ("fast", "sum"), ("slow1", "slow2")]:
        builder.add_edge(*edge)
    builder.add_edge("slow2", "sum").compile(checkpointer=saver).invoke({}, on())
    ran = [entry["ran"] for entry in cli("log", "t", "--json").json[:3]]
    assert ran == [["sum"], ["slow2"], ["fast", "slow1"]]


def test_an_entrypoint_shows_its_input_its_tasks_and_what_it_returns(cli, saver):
    double, ask = task(lambda n: 2 * n), task(lambda: interrupt("ok?"))

    @entrypoint(checkpointer=saver)
    def work(n):
        return [double(n).result(), double(n + 1).result(), ask().result()]

    work.invoke(5, on())
    (waiting,) = TimeTravel(work).log("t")
    assert (waiting.interrupts, [c.after for c in waiting.pending]) == (("ok?",), [10, 12])
    line = "[waiting] input=5; done, and not in the state: task=10, task=12; asks ok?\n"
    assert line in cli("log", "t").out
    assert cli("show", "t").out.endswith("input:\n  5\n")
    work.invoke(Command(resume="yes"), on())
    done, began = TimeTravel(work).log("t")
    assert (done.ran, done.results, began.answers) == (("work",), (10, 12, "yes"), ("yes",))
    assert [(c.path, c.after) for c in began.changes + done.changes] == [
        ("input", 5),
        ("returned", [10, 12, "yes"]),
    ]
    tasks = "task returned 10; task returned 12; task returned yes"
    assert f'work {tasks}; returned=[10, 12, "yes"]' in cli("log", "t").out
    assert [said.text for said in TimeTravel(work).messages("t")] == ["ok?", "yes"]


def test_a_task_that_fails_in_a_node_is_one_failure(saver):
    graph = chain(Log, saver, a=lambda state: task(lambda: 1 / 0)().result())
    with pytest.raises(ZeroDivisionError):
        graph.invoke({}, on())
    assert len(TimeTravel(graph).log("t")[0].errors) == 1


class Opaque:
    def __init__(self, size):
        self.size = size


def test_a_value_that_does_not_equal_itself_changes_only_when_it_changes(backend):
    def cargo(n, size):
        odd = {"array": np.array([size, np.nan]), "object": Opaque(size), "pair": (size, np.nan)}
        return lambda state: {"cargo": {"n": n, **odd}}

    saver = backend.open(serde=JsonPlusSerializer(pickle_fallback=True))
    graph = chain(Log, saver, a=cargo(1, 1.5), b=note("b"), c=cargo(2, 1.5), d=cargo(2, 2.5))
    graph.invoke({}, on())
    assert [[c.path for c in entry.changes] for entry in TimeTravel(graph).log("t")[:3]] == [
        ["cargo.array", "cargo.object", "cargo.pair"],
        ["cargo.n"],
        ["log[0]"],
    ]


def test_without_the_graph_a_secret_is_seen_to_change_but_is_not_seen(cli, saver):
    config = on()
    for text, n in [("hunter1", 1), ("hunter1", 2), ("hunter2", 2)]:
        config = put(saver, config, {"login": {"key": SecretStr(text), "n": n}})
    log = cli("log", "t", "--json")
    paths = [[change["path"] for change in entry["changes"]] for entry in log.json[:2]]
    assert (paths, "hunter" in log.out) == ([["login.key"], ["login.n"]], False)
    assert cli("diff", "t").out.split()[-5:] == ["~", "login.key", "<secret>", "->", "<secret>"]


def test_without_the_graph_standard_types_read_as_they_print(cli, saver):
    values = [date(2026, 3, 1), time(9, 30), timedelta(days=2, hours=1), Path("/a/b.md"), UTC]
    put(saver, on(), {"values": values})
    assert cli("show", "t", "--json").json["values"] == {"values": [*map(str, values)]}


def test_credentials_in_metadata_are_masked(cli, saver):
    secrets = {"api_key": "hunter1", "githubToken": "hunter2", "db": "postgres://me:hunter3@db/app"}
    chain(Log, saver, a=note("a")).invoke(
        {}, on(user_id="c1", max_tokens=9) | {"metadata": secrets}
    )
    for words in (["threads"], ["threads", "--json"], ["show", "t", "--json"]):
        out = cli(*words).out
        assert ("hunter" in out, "c1" in out, "me:<secret>@db" in out) == (False, True, True)
    harmless = {"max_tokens": 9, "author": "Ann", "sort_key": "a", "token_limit": 5, "auth": True}
    assert masked(harmless) == harmless


def test_a_checkpoint_of_langgraphs_first_format_shows_what_is_due(cli, saver):
    checkpoint = empty_checkpoint()
    versions = {"log": 2, "plan": 2, "start:plan": 2}
    checkpoint.update(
        v=1,
        channel_values={"log": ["plan"], "plan": "plan"},
        channel_versions=versions,
        versions_seen={"plan": {"start:plan": 1}},
        pending_sends=[Send("work", "x"), Send("work", "y")],
    )
    saver.put(on(), checkpoint, {"source": "loop", "step": 1}, versions)
    shown = cli("show", "t", "--json").json
    assert (shown["next"], shown["values"]) == (["work", "work"], {"log": ["plan"]})
    builder = StateGraph(Log).add_node("plan", note("plan")).add_edge(START, "plan")
    graph = builder.add_node("work", lambda name: {"log": [name]}).compile(checkpointer=saver)
    (entry,) = TimeTravel(graph).log("t")
    assert (entry.next, entry.unknown) == (("work", "work"), ())
    fork = TimeTravel(graph).fork("t", {"cargo": 1}, "plan", "new")
    assert graph.invoke(None, fork)["log"] == ["plan", "x", "y"]


def test_a_narrow_terminal_cuts_nothing_unseen(cli, saver, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "80")
    thread_id = str(uuid.uuid4())
    nested_approval(saver).invoke({}, on(thread_id, user_id="c100", title="long " * 20))
    lines = re.sub(r"\x1b\[[\d;]*m", "", cli("threads").out).splitlines()
    assert max(map(len, lines)) <= 80
    assert {thread_id, "user_id=c100", "lo..."} <= {*" ".join(lines).split()}


def test_the_log_marks_a_step_that_called_a_subgraph_and_gives_the_way_in(cli, saver):
    graph = nested_approval(saver)
    for given, step in [({}, r"prepare \[waiting\]"), (Command(resume="yes"), "review")]:
        graph.invoke(given, on("my thread"))
        out = cli("log", "my thread").out
        (way_in,) = re.findall(step + r".*\n\| subgraph: (.*)", out)
        assert out.count("subgraph:") == 1
        assert "draft" in cli(*shlex.split(way_in)).out


def test_a_diff_of_a_long_chat_and_its_fork_starts_where_they_part(cli, saver):
    graph = chat(saver)
    say(graph, on(), *(f"turn {n}" for n in range(12)))
    graph.invoke(None, TimeTravel(graph).fork("t@5", {"messages": ["other"]}, thread_id="new"))
    lines = cli("diff", "t", "new").out.splitlines()
    assert [line.partition("human: ")[2] for line in lines[2:4]] == ["turn 2", "other"]
    assert "  ... and 17 more removed in messages. --all shows them." in lines
    assert ("turn 11" in "".join(lines), "re: other" in lines[-1]) == (False, True)
    assert "re: turn 11" in cli("diff", "t", "new", "--all").out


def refunds(saver, kind):
    """Call a tool after an approval, and then replace all that was said with a summary."""
    call = {"name": "refund", "args": {"order": 7}, "id": "c"}

    def summarize(state):
        return {"messages": [*(RemoveMessage(m.id) for m in state["messages"]), AIMessage("sum")]}

    return chain(
        chat_schema(kind),
        saver,
        model=lambda state: {"messages": [AIMessage("", tool_calls=[call])]},
        tools=lambda state: {"messages": [ToolMessage(interrupt({"pay": 7}), tool_call_id="c")]},
        summarize=summarize,
    )


@every_channel
async def test_messages_has_all_that_was_said_on_a_branch(cli, saver, kind):
    graph = refunds(saver, kind)
    say(graph, on(), "Refund, please")
    travel = TimeTravel(graph)
    asked = travel.log("t")[0]
    start = [("human", "Refund, please"), ("ai", ""), ("question", '{"pay": 7}')]
    assert [(said.role, said.text) for said in await travel.amessages("t")] == start
    graph.invoke(Command(resume="approve"), on())

    found = travel.messages("t")
    whole = [*start, ("answer", "approve"), ("tool", "approve"), ("ai", "sum")]
    assert [(said.role, said.text) for said in found] == whole
    assert [said.removed for said in found] == [True, True, False, False, True, False]
    assert found[1].tool_calls == ({"name": "refund", "args": {"order": 7}, "id": "c"},)
    assert [said.time for said in found] == sorted(said.time for said in found)
    assert [(said["role"], said["text"]) for said in cli("messages", "t", "--json").json] == whole
    assert re.search(r"ai.* t@\w{12}\n  calls refund\(order=7\)", cli("messages", "t").out)

    edit = HumanMessage("No refund", id=found[0].value.id)
    graph.invoke(None, travel.fork(asked, {"messages": [edit]}))
    assert [(said.text, said.edited) for said in travel.messages("t")] == [
        ("Refund, please", False),
        ("", False),
        ("No refund", True),
        ('{"pay": 7}', False),
    ]


@every_channel
def test_messages_and_grep_miss_nothing_across_a_snapshot_or_a_prune(cli, saver, kind):
    texts = [f"turn {n}." for n in range(14)]
    say(chat(saver, kind), on(), *texts)
    assert [e["step"] for e in cli("log", "t", "--grep", "turn 11.", "--json").json] == [34, 33]
    for _ in ("whole", "pruned"):
        assert [said["text"] for said in cli("messages", "t", "--json").json] == exchange(*texts)
        assert len(cli("threads", "--grep", "turn 3.", "--json").json) == 1
        saver.prune(["t"], keep_last=2)


@every_channel
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_message_in_shorthand_is_listed_once_with_and_without_the_graph(
    cli, saver, kind, durability
):
    # Enough turns for a DeltaChannel's snapshot, in which each has an id that no write had.
    graph, texts = chat(saver, kind), ["yes", "no", "yes"] * 5
    forms = [str, lambda text: ("user", text), lambda text: {"role": "user", "content": text}]
    for turn, text in enumerate(texts):
        graph.invoke({"messages": [forms[turn // 2 % 3](text)]}, on(), durability=durability)
    whole = list(zip(["human", "ai"] * len(texts), exchange(*texts), strict=True))
    found = TimeTravel(graph).messages("t")
    assert [(said.role, said.text) for said in found] == whole
    assert not any(said.removed or said.edited for said in found)
    assert [(said["role"], said["text"]) for said in cli("messages", "t", "--json").json] == whole


@pytest.mark.parametrize("memory", [None, True], ids=["each call", "own memory"])
@pytest.mark.parametrize("by_id", [False, True], ids=["plain", "by id"])
def test_messages_has_each_approval_inside_subgraphs(cli, saver, memory, by_id):
    def asking(question):
        return lambda state: {"log": [interrupt(question)]}

    inner = chain(Log, memory, first=asking("who?"), deeper=chain(Log, None, ask=asking("sure?")))
    graph, expected = chain(Log, saver, delegate=inner, last=asking("done?")), []
    for _ in range(2):
        state = graph.invoke({"log": []}, on())
        while "__interrupt__" in state:
            (asked,) = state["__interrupt__"]
            expected.append(asked.value)
            assert [said.text for said in TimeTravel(graph).messages("t")] == expected
            expected.append(answer := f"answer {len(expected)}")
            state = graph.invoke(Command(resume={asked.id: answer} if by_id else answer), on())
    found = cli("messages", "t", "--json").json
    assert ([said["text"] for said in found], len(found)) == (expected, 12)
    assert [said["time"] for said in found] == sorted(said["time"] for said in found)


@pytest.mark.parametrize(
    ("calls", "names"),
    [
        (["search"], ["search"]),
        (3, []),
        ([{"name": "search", "function": None}], ["search"]),
        ([{"function": {"name": "search", "arguments": "{}"}}], ["search"]),
    ],
)
def test_tool_calls_in_an_applications_own_form(cli, saver, calls, names):
    put(saver, on(), {"messages": [{"role": "assistant", "content": "hi", "tool_calls": calls}]})
    (said,) = cli("messages", "t", "--json").json
    assert [call["name"] for call in said["tool_calls"]] == names
    assert "\n  hi\n" in cli("messages", "t").out
    assert len(cli("threads", "--grep", "hi", "--json").json) == 1


@pytest.mark.parametrize("typed", ["user_id=c1", "user_id = c1", "user_id=c1\r", "user_id=c1 "])
def test_where_finds_a_value_that_was_pasted_with_space_around_it(cli, saver, typed):
    for owner in ("c1", "c10"):
        put(saver, on(owner), user_id=owner)
    assert [t["thread_id"] for t in cli("threads", "--where", typed, "--json").json] == ["c1"]


def test_messages_without_ids_may_repeat(saver):
    yes = {"role": "user", "content": "yes"}
    graph = chain(Log, saver, a=note(yes), b=note({"role": "assistant", "content": "sure?"}))
    graph.invoke({"log": [yes]}, on())
    found = [(said.role, said.text) for said in TimeTravel(graph).messages("t")]
    assert found == [("human", "yes"), ("human", "yes"), ("ai", "sure?")]


def test_what_was_said_stays_text_in_markdown_and_in_the_terminal(cli, saver):
    trick = "```\n# <script>[x](y)\x1b]0;title\x07\nai  forged"
    put(saver, on("<b>*t*"), {"messages": [HumanMessage(trick)]})
    heading, body = cli("messages", "<b>*t*", "--markdown").out.split("\n\n", 1)
    assert r"\<b\>\*t\*" in heading
    assert body == "````text\n```\n# <script>[x](y)\\x1b]0;title\\x07\nai  forged\n````\n\n"
    assert all(line.startswith("  ") for line in cli("messages", "<b>*t*").out.splitlines()[1:])
    assert cli("messages", "<b>*t*", "--markdown", "--json").code == 2


def test_grep_searches_every_branch_and_subgraph_of_the_chosen_threads(cli, saver):
    graph = refunds(saver, "plain")
    say(graph, on("summed up", user_id="a"), "My STRASSE\n isn\u2019t right")
    graph.invoke(Command(resume="approve"), on("summed up"))
    say(chat(saver), on("forked", user_id="b"), "my straße isn't right")
    TimeTravel(chat(saver)).fork("forked@-1", {"messages": ["hello"]})
    nested_approval(saver).invoke({}, on("nested"))

    def found(*words):
        return [thread["thread_id"] for thread in cli("threads", "--json", "--grep", *words).json]

    assert found("Straße isn't") == ["forked", "summed up"]
    assert found("Straße isn't", "--where", "user_id=a") == ["summed up"]
    assert (found("strasse", "--limit", "1"), found("DRAFT")) == (["forked"], ["nested"])
    assert (found("refund"), found("human"), found("nowhere")) == (["summed up"], [], [])
    assert cli("threads", "--grep", " ").code == 2


def test_log_takes_a_limit_and_a_phrase(cli, saver):
    say(chat(saver), on(), "apples", "pears", "plums", "Apples again")
    limited = cli("log", "t", "--limit", "2", "--json")
    assert ([e["step"] for e in limited.json], "more than 2" in limited.err) == ([10, 9], True)
    steps = cli("log", "t", "--grep", "APPLES", "--limit", "3").out.splitlines()[1:]
    assert [line.split()[2] for line in steps] == ["10", "9", "1"]
    assert cli("log", "t", "--grep", "figs").out == "No step matches.\n"


def test_version(capsys):
    with pytest.raises(SystemExit) as ended:
        main(["--version"])
    first = capsys.readouterr().out.splitlines()[0]
    assert (ended.value.code, first) == (0, f"langgraph-aerospike {version('langgraph-aerospike')}")
