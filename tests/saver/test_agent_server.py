"""LangGraph's Agent Server on this saver: the cookbook, and the limits that the docs name."""

import json
import runpy
import subprocess
import sys
import time
from uuid import uuid4

import pytest
from httpx import HTTPStatusError

from langgraph_aerospike import AerospikeSaver
from langgraph_aerospike.memory.memories import PREFIX_SUFFIX
from tests.support.admin import Admin
from tests.support.graphs import CHANNELS, chat, exchange, on, say, transcript_of
from tests.support.servers import ROOT

pytestmark = pytest.mark.agent_server

COOKBOOK = ROOT / "cookbooks" / "agent-server"
STORE_WITH_INDEX = """
import asyncio, contextlib, os
from langgraph_aerospike import AerospikeStore
from tests.support.memories import word_index

@contextlib.asynccontextmanager
async def store():
    url, prefix = os.environ["AEROSPIKE_URL"], os.environ["AEROSPIKE_PREFIX"]
    opening = AerospikeStore.from_conn_string
    async with await asyncio.to_thread(opening, url, prefix=prefix, index=word_index()) as opened:
        yield opened
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory, server_url, prefix):
    """A server with the cookbook's saver, a store with an index, and a chat for each channel."""
    project = tmp_path_factory.mktemp("project")
    lines = [
        "from tests.support.graphs import chat",
        *(f"{k} = chat(None, {k!r})" for k in CHANNELS),
        "from langgraph.types import interrupt",
        "from langgraph_aerospike import guard",
        "from tests.support.graphs import Log, chain",
        "guarded = guard(chain(Log, None, ask=lambda s: {'log': [interrupt('ok?')]}), name='desk')",
    ]
    (project / "chats.py").write_text("\n".join(lines))
    (project / "memories.py").write_text(STORE_WITH_INDEX)
    config = {
        "dependencies": [str(ROOT)],
        "graphs": {kind: f"./chats.py:{kind}" for kind in (*CHANNELS, "guarded")},
        "checkpointer": {"path": f"{COOKBOOK}/desk.py:saver"},
        "store": {"path": "./memories.py:store"},
    }
    (project / "langgraph.json").write_text(json.dumps(config))
    agent_server = runpy.run_path(COOKBOOK / "agent_server.py")["agent_server"]
    with agent_server(project, server_url, prefix) as client:
        yield client
    Admin(server_url).drop(prefix + PREFIX_SUFFIX)


def say_there(client, thread_id, kind, *texts):
    for text in texts:
        state = client.runs.wait(thread_id, kind, input={"messages": [["user", text]]})
    return [message["content"] for message in state["messages"]]


def test_the_cookbook(server):
    command = [sys.executable, COOKBOOK / "demo.py", "--url", server.url, "--prefix", server.prefix]
    done = subprocess.run(command, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok: and outside it again" in done.stdout


def test_a_guarded_graph_runs_there(client, server):
    thread_id, saver = client.threads.create()["thread_id"], server.open()
    (question,) = client.runs.wait(thread_id, "guarded", input={"log": []})["__interrupt__"]
    assert (saver.get_thread(thread_id).status, saver.get_thread(thread_id).graph) == (
        "waiting",
        "desk",
    )
    with pytest.raises(Exception, match="WorkDueError"):
        client.runs.wait(thread_id, "guarded", input={"log": ["news?"]})
    answer = {"resume": {question["id"]: "yes"}}
    assert client.runs.wait(thread_id, "guarded", command=answer) == {"log": ["yes"]}
    client.threads.update_state(thread_id, {"log": ["edited"]})
    assert saver.get_thread(thread_id).status == "done"


def test_a_delta_channel_goes_on_there_also_when_pruned(client, server):
    thread_id, saver = client.threads.create()["thread_id"], server.open()
    assert say_there(client, thread_id, "delta", "one", "two") == exchange("one", "two")
    saver.prune([thread_id])
    assert say_there(client, thread_id, "delta", "three") == exchange("one", "two", "three")
    assert transcript_of(chat(saver, "delta"), on(thread_id)) == exchange("one", "two", "three")


def test_a_transcript_channel_fails_there_on_its_second_run(client, server):
    thread_id = client.threads.create()["thread_id"]
    assert say_there(client, thread_id, "transcript", "one") == exchange("one")
    with pytest.raises(Exception, match="NotImplementedError"):
        say_there(client, thread_id, "transcript", "two")
    assert transcript_of(chat(server.open(), "transcript"), on(thread_id)) == exchange("one")


class NineDigits(AerospikeSaver):
    """Numbers versions as this package's first release did."""

    def get_next_version(self, current, channel):
        return f"{int((current or '0').partition('.')[0]) + 1:09}.5"


def test_a_thread_with_nine_digit_versions_goes_on_there_once_it_is_created(client, server):
    thread_id = str(uuid4())
    with NineDigits.from_conn_string(server.url, prefix=server.prefix) as saver:
        say(chat(saver), on(thread_id), "one")
    with pytest.raises(HTTPStatusError, match="not found"):
        client.threads.get_state(thread_id)
    client.threads.create(thread_id=thread_id, graph_id="plain")
    assert say_there(client, thread_id, "plain", "two", "three") == exchange("one", "two", "three")


def test_memories_are_found_there_by_meaning_and_expire(client):
    namespace = ["sdk", "c100"]
    client.store.put_item(namespace, "drink", {"text": "likes tea"})
    client.store.put_item(namespace, "pet", {"text": "has a dog"})
    client.store.put_item(namespace, "brief", {"text": "tea"}, ttl=0.01)
    time.sleep(1)
    found = client.store.search_items(["sdk"], query="tea")["items"]
    assert [(item["key"], item["score"] > 0) for item in found] == [("drink", True), ("pet", False)]
    assert client.store.list_namespaces(prefix=["sdk"])["namespaces"] == [namespace]


def test_a_thread_id_must_be_a_uuid_there(client):
    with pytest.raises(HTTPStatusError, match="UUID"):
        client.threads.create(thread_id="chat-1")


def test_its_prune_deletes_but_cannot_keep_the_latest(client, server):
    thread_id, saver = client.threads.create()["thread_id"], server.open()
    say_there(client, thread_id, "plain", "one")
    with pytest.raises(HTTPStatusError, match="keep_latest strategy is not supported"):
        client.threads.prune([thread_id], strategy="keep_latest")
    assert saver.get_tuple(on(thread_id))
    client.threads.prune([thread_id], strategy="delete")
    assert saver.get_tuple(on(thread_id)) is None


def test_a_thread_that_never_ran_cannot_be_copied(client):
    with pytest.raises(HTTPStatusError) as caught:
        client.threads.copy(client.threads.create()["thread_id"])
    assert caught.value.response.status_code == 500
