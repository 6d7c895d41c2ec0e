"""The chat service cookbook, on two uvicorn workers and a real server."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest

from langgraph_aerospike.memory.memories import PREFIX_SUFFIX
from tests.support import command
from tests.support.admin import Admin
from tests.support.backend import Backend
from tests.support.servers import ROOT, free_ports

# The workers write logs of the shipped length, which this process must be able to read.
pytestmark = pytest.mark.full_log

MANAGER = {"X-Role": "manager", "X-User": "boss"}


@pytest.fixture(scope="module")
def place(server_url, prefix):
    with Backend(server_url, prefix + "chat") as backend:
        yield backend
    for used in (backend.prefix, backend.prefix + PREFIX_SUFFIX):
        Admin(server_url).drop(used)


@pytest.fixture(scope="module")
def workers(place):
    """Two clients, each of which keeps a connection to a worker of its own."""
    (port,) = free_ports(1)
    words = f"service:app --host 127.0.0.1 --port {port} --workers 2 --timeout-keep-alive 300"
    process = subprocess.Popen(
        [sys.executable, "-m", "uvicorn", *words.split(), "--no-access-log"],
        cwd=ROOT / "cookbooks" / "chat-service",
        env={**os.environ, "AEROSPIKE_URL": place.url, "AEROSPIKE_PREFIX": place.prefix},
    )
    with ExitStack() as stack:
        stack.callback(process.wait)
        stack.callback(process.terminate)
        by_worker, deadline = {}, time.monotonic() + 120
        limits = httpx.Limits(keepalive_expiry=None)
        options = {"limits": limits, "timeout": 60, "trust_env": False, "verify": False}
        while len(by_worker) < 2:
            assert process.poll() is None
            assert time.monotonic() < deadline
            client = httpx.Client(base_url=f"http://127.0.0.1:{port}", **options)
            with suppress(httpx.TransportError):
                by_worker.setdefault(client.get("/health").json()["worker"], client)
            if client in by_worker.values():
                stack.callback(client.close)
            else:
                client.close()
                time.sleep(0.05)
        yield [*by_worker.values()]
        assert [client.get("/health").json()["worker"] for client in by_worker.values()] == [
            *by_worker
        ]


class Visitor:
    """A customer whose requests go to the workers in turn."""

    def __init__(self, workers, name):
        self.workers, self.name, self.requests = workers, name, 0

    def __call__(self, method, path, status=200, headers=None, **body):
        self.requests += 1
        client = self.workers[self.requests % len(self.workers)]
        headers = headers or {"X-User": self.name}
        response = client.request(method, path, json=body or None, headers=headers)
        assert response.status_code == status, response.text
        if response.headers.get("content-type", "").startswith("text/event-stream"):
            return [json.loads(line[6:]) for line in response.text.splitlines() if line]
        return response.json() if response.content else None

    def start(self, title="Chat"):
        return "/threads/" + self("POST", "/threads", 201, title=title)["id"]

    def say(self, thread, text):
        return text_of(self("POST", thread + "/messages", text=text))

    def say_when_free(self, worker, thread, text):
        request = {"json": {"text": text}, "headers": {"X-User": self.name}}
        statuses = (worker.post(thread + "/messages", **request).status_code for _ in range(10))
        assert next(status for status in statuses if status != 409) == 200

    def said(self, thread):
        return [m["text"] for m in self("GET", thread + "/messages") if m["role"] == "human"]

    def waiting(self, thread):
        inbox = self("GET", "/approvals", headers=MANAGER)
        own = [entry for entry in inbox if thread.endswith(entry["id"])]
        return [f"/approvals/{entry['id']}/{q['id']}" for entry in own for q in entry["questions"]]


def text_of(events):
    return "".join(event.get("text", "") for event in events)


@pytest.fixture
def ann(workers):
    return Visitor(workers, "ann" + os.urandom(4).hex())


@pytest.fixture
def bob(workers):
    return Visitor(workers, "bob" + os.urandom(4).hex())


def test_a_reply_streams_and_the_sidebar_pages_and_renames(ann, bob):
    threads = [ann.start(title) for title in "abc"]
    bob.start()
    assert ann("GET", threads[0] + "/messages") == ann("GET", threads[0] + "/branches") == []
    events = ann("POST", threads[0] + "/messages", text="hello")
    assert events[:3] == [{"text": "You"}, {"text": " said:"}, {"text": " hello"}]
    assert events[-1] == {"waiting": False}
    ann("PATCH", threads[1], 204, title="renamed")
    first = ann("GET", "/threads?limit=2")
    rest = ann("GET", "/threads?after=" + first[-1]["cursor"])
    assert [entry["title"] for entry in first + rest] == ["a", "c", "renamed"]
    ann("GET", "/threads?after=nonsense", 400)


def test_a_conversation_is_its_owners_alone(ann, bob):
    thread = ann.start()
    ann.say(thread, "refund ORD-1")
    message = ann("GET", thread + "/messages")[0]["id"]
    for method, path in [
        ("PATCH", ""),
        ("GET", "/messages"),
        ("POST", "/messages"),
        ("PUT", f"/messages/{message}"),
        ("GET", "/branches"),
        ("PUT", "/head"),
    ]:
        bob(method, thread + path, 404, title="x", text="x", branch="x")
    ann("GET", "/approvals", 403)
    ann("POST", ann.waiting(thread)[0], 403, decision="approve")
    assert ann("PUT", thread + "/head", 404, branch="nonsense") == {"detail": "NotFoundError"}
    ann("PUT", thread + "/messages/nonsense", 404, text="x")
    assert ann.said(thread) == ["refund ORD-1"]


def test_edit_and_switch_back_to_a_question_that_is_still_open(ann):
    thread = ann.start()
    ann.say(thread, "one")
    assert ann("POST", thread + "/messages", text="refund ORD-1") == [{"waiting": True}]
    message = f"{thread}/messages/{ann('GET', thread + '/messages')[-1]['id']}"
    for text in ("two", "2"):
        assert text_of(ann("PUT", message, text=text)).startswith(f"You said: {text}")
    assert (ann.said(thread), ann.waiting(thread)) == (["one", "2"], [])
    latest, _, original = ann("GET", thread + "/branches")

    ann("PUT", thread + "/head", 204, branch=original["id"])
    (question,) = ann.waiting(thread)
    assert ann("POST", question, headers=MANAGER, decision="approve") == {"text": "Refunded ORD-1."}
    ann("PUT", thread + "/head", 204, branch=latest["id"])
    ann.say(thread, "three")
    assert ann.said(thread) == ["one", "2", "three"]
    assert len(ann("GET", thread + "/branches")) == 3


def test_of_two_managers_who_approve_together_one_pays(ann, workers):
    thread = ann.start()
    ann.say(thread, "refund ORD-1")
    ann("POST", thread + "/messages", 409, text="well?")
    (question,) = ann.waiting(thread)
    with ThreadPoolExecutor() as pool:
        request = {"json": {"decision": "approve"}, "headers": MANAGER}
        answers = pool.map(lambda worker: worker.post(question, **request), workers)
    assert sorted(answer.status_code for answer in answers) == [200, 409]
    assert [m["text"] for m in ann("GET", thread + "/messages") if m["role"] == "tool"] == [
        "Refunded ORD-1."
    ]
    ann.say(thread, "refund ORD-2")
    rejected = ann("POST", ann.waiting(thread)[0], headers=MANAGER, decision="reject")
    assert (rejected["text"], len(ann("GET", "/threads"))) == ("That was not approved.", 1)


def test_messages_that_reach_both_workers_at_once_are_all_kept(ann, workers, place):
    thread = ann.start()

    def talk(number):
        for turn in range(4):
            ann.say_when_free(workers[number], thread, f"{number}.{turn}")

    with ThreadPoolExecutor() as pool:
        list(pool.map(talk, range(2)))
    assert sorted(ann.said(thread)) == [f"{n}.{turn}" for n in range(2) for turn in range(4)]
    assert len(ann("GET", thread + "/branches")) == 1
    with place.open().lock(thread.removeprefix("/threads/")):
        assert ann("POST", thread + "/messages", 409, text="x") == {"detail": "ThreadBusyError"}


def test_a_customer_who_hangs_up_frees_the_lock_and_leaves_one_branch(ann, workers):
    thread, long = ann.start(), "word " * 20_000
    options = {"json": {"text": long}, "headers": {"X-User": ann.name}, "trust_env": False}
    with httpx.stream("POST", workers[0].base_url.join(thread + "/messages"), **options) as reply:
        assert next(reply.iter_lines()) == 'data: {"text": "You"}'
    ann.say_when_free(workers[1], thread, "again")
    assert (ann.said(thread)[-1], len(ann("GET", thread + "/branches"))) == ("again", 1)


def test_memories_export_and_erasure(ann, bob, place, capsys):
    first, second, bobs = ann.start(), ann.start(), bob.start()
    ann.start("never used")
    for fact in ("tea", "jazz"):
        ann.say(first, f"remember {fact}")
    bob.say(bobs, "remember coffee")
    keys = {fact: key for key, fact in ann("GET", "/me/memories").items()}
    ann("DELETE", "/me/memories/" + keys["jazz"], 204)
    assert ann.say(second, "hi") == "You said: hi (I know: tea)"
    ann.say(second, "refund ORD-1")
    ann("POST", ann.waiting(second)[0], headers=MANAGER, decision="approve")
    source = second.removeprefix("/threads/")
    assert command.run(capsys, place, "fork", source, "--as", "debug").code == 0
    assert len(ann("GET", "/threads")) == 3

    exported = ann("GET", "/me/export")
    assert (len(exported["threads"]), [*exported["memories"].values()]) == (4, ["tea"])
    (branch,) = next(t["branches"] for t in exported["threads"] if t["id"] == source)
    roles = "human ai human ai question answer tool ai"
    assert [said["role"] for said in branch] == roles.split()
    assert "coffee" not in json.dumps(exported)

    assert ann("DELETE", "/me") == {"threads": 4, "memories": 1, "pinned": []}
    assert ann("GET", "/me/export") == {"threads": [], "memories": {}}
    ann("GET", second + "/messages", 404)
    assert bob.say(bobs, "hi") == "You said: hi (I know: coffee)"
