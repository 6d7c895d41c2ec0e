"""LangGraph's private and beta names: a rename fails the feature that needs it, and only that."""

import ast
import json
import subprocess
import sys

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde import jsonplus

from langgraph_aerospike import TimeTravel, UsageError, compat
from tests.support.graphs import (
    chat,
    contents,
    counter,
    exchange,
    needs_langgraph,
    on,
    say,
    transcript_of,
)
from tests.support.servers import ROOT

# The text in LangGraph's source, its new spelling, and the one feature that must then complain.
RENAMES = [
    ("counters_since_delta_snapshot", "delta_counts", "delta"),
    ("_DeltaSnapshot", "_Seed", "delta"),
    ("DeltaChannelHistory", "DeltaPast", "delta"),
    ("get_delta_channel_history", "get_delta_past", "delta"),
    ("_TranscriptRef", "_TranscriptPointer", "transcript"),
    ("_TranscriptWrite", "_TranscriptAppend", "transcript"),
    ("TranscriptConflictError", "TranscriptClash", "transcript"),
    ("__error_source_node__", "__failed_node__", "error handler"),
    ("branch:to:", "goto:", "time travel"),
    ("join:", "barrier:", "time travel"),
    ("__previous__", "__last__", "time travel"),
    ("__unpack_ext_hook__", "unpack_hook", "import"),
    ("_custom_unpack_ext_hook", "_has_hook", "log"),
    ("EXT_", "CODE_", None),
    ("writes_sort_key", "write_order", None),
    ("_has_task_path", "_has_paths", None),
]


@needs_langgraph(1, 3)
def test_a_rename_fails_one_feature_by_name():
    spellings = json.dumps({old: new for old, new, _ in RENAMES})
    command = [sys.executable, "-m", "tests.support.renamed", spellings]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert {old: [*found] for old, found in report.items()} == {
        old: [feature] if feature else [] for old, _, feature in RENAMES
    }, report
    for old, found in report.items():
        for feature, message in found.items():
            assert feature == "log" or message.startswith("UsageError: "), message
            assert old in message
            assert "Upgrade langgraph-aerospike" in message


GUARDS_NAMES = [
    "run_with_retry",
    "schedule_task",
    "_put_checkpoint_fut",
    "checkpoint_id_saved",
    "prev_checkpoint_config",
    "__pregel_call",
    "__pregel_scratchpad",
    "__pregel_send",
    "__pregel_task_id",
    "interrupt_counter",
]


@needs_langgraph(1, 3)
def test_the_guard_refuses_where_a_private_name_has_gone():
    spellings = json.dumps({"EXT_": "CODE_", **{name: f"{name}_v2" for name in GUARDS_NAMES}})
    command = [sys.executable, "-m", "tests.support.renamed", spellings, "guard"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report.pop("EXT_") == {}
    for name, found in report.items():
        assert found.get("guard", "").startswith("UsageError: Guarding"), (name, found)


def test_renamed_counters_are_noticed_but_other_metadata_is_not_mistaken_for_them(saver):
    checkpoint = empty_checkpoint()
    checkpoint["channel_versions"] = {"user": 1}
    with pytest.raises(UsageError, match="it seems to be counts now"):
        saver.put(on(), checkpoint, {"counts": {"user": (1, 1)}}, {"user": 1})
    assert saver.get_tuple(on()) is None
    metadata = {"context": {"user": {"name": "Ann"}}, "sizes": {"image": [640, 480]}}
    saver.put(on(), checkpoint, metadata, {"user": 1})
    assert saver.get_tuple(on()).metadata == metadata


def test_the_serializers_codes_are_langgraphs():
    codes = {name: code for name, code in vars(compat).items() if name.startswith("EXT_")}
    assert codes == {name: getattr(jsonplus, name) for name in codes} != {}


def test_only_compat_imports_what_langgraph_may_rename():
    unstable = ("_", "EXT_", "Delta", "Transcript", "writes_sort_key")
    strays = [
        (path.name, name)
        for path in (ROOT / "langgraph_aerospike").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "langgraph"
        for name in [*node.module.split("."), *(alias.name for alias in node.names)]
        if name.startswith(unstable) and path.name != "compat.py"
    ]
    assert strays == []


def test_an_early_release_with_delta_channels_corrects_them_only_in_a_new_thread(
    saver, monkeypatch
):
    graph = chat(saver, "delta")
    say(graph, on(), "one")
    before, correction = contents(saver), {"messages": [("user", "two")]}
    monkeypatch.setattr(compat, "release", lambda: (1, 2, 0))
    with pytest.raises(UsageError, match=r"needs langgraph 1\.2\.25 or later.*this is 1\.2\.0"):
        TimeTravel(graph).fork("t@0", correction)
    graph.invoke(None, TimeTravel(graph).fork("t@0", correction, thread_id="new"))
    assert transcript_of(graph, on("new")) == ["one", *exchange("two")]
    assert contents(saver) == before


async def test_an_async_correction_leaves_its_source_as_it_was(saver):
    graph = counter(saver)
    await graph.ainvoke({"n": 0, "until": 3}, on())
    before = contents(saver)
    fork = await TimeTravel(graph).afork("t@1", {"n": 9}, "count")
    assert (await graph.ainvoke(None, fork))["n"] == 9
    assert contents(saver)[-len(before) :] == before
