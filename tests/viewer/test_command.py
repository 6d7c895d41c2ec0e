"""`langgraph-aerospike ui`, and the demo that `make ui` runs, as processes."""

import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta

import httpx

from langgraph_aerospike.reports import STATUSES
from tests.support import command
from tests.support.desk import run_out_lock
from tests.support.graphs import chat, on, say, transcript_of
from tests.support.servers import ROOT
from tests.viewer.client import events_of, hidden_fields, links_in, text_of

MAIN = "from langgraph_aerospike.cli.app import main; main()"


@contextmanager
def running(backend, *words):
    """Yield a client, and the page to which the printed link leads."""
    options = ["--url", backend.url, "--prefix", backend.prefix, "--port", "0"]
    words = [sys.executable, *words, *options]
    with subprocess.Popen(words, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = httpx.URL(next(line for line in process.stdout if "token=" in line).strip())
            assert link.host == "127.0.0.1"
            origin = f"http://{link.host}:{link.port}"
            settings = {"headers": {"Origin": origin}, "timeout": 60, "trust_env": False}
            with httpx.Client(base_url=origin, follow_redirects=True, **settings) as client:
                page = client.get(link)
                client.base_url = page.url.join("./")
                yield client, page
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_it_opens_a_comparison_and_its_writes_keep_the_threads_ttl(backend):
    say(graph := chat(saver := backend.open(ttl=timedelta(hours=1))), on(), "hello")
    words = ["ui", "t@0", "t", "--writable", "--graph", "tests.support.command:plain_chat"]
    with running(backend, "-c", MAIN, *words) as (client, page):
        assert "The same up to step 0" in text_of(page)
        events_of(
            client.post(
                "/fork?id=t&at=0", json={"thread": "new", "then": "run", "live:reply": "on"}
            )
        )
    assert transcript_of(graph, on("new")) == ["hello", "re: hello"]
    assert [(t.thread_id, bool(t.expires_at)) for t in saver.threads()] == [
        ("new", True),
        ("t", True),
    ]


def test_what_stops_it_from_starting(embedded, capsys, monkeypatch):
    say(chat(embedded.open()), on(), "hello")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = command.run(capsys, embedded, "ui", "--port", str(taken.getsockname()[1]))
    assert (busy.code, "Pass another --port" in busy.err) == (2, True)
    assert command.run(capsys, embedded, "ui", "other").code == 3
    assert command.run(capsys, embedded, "ui", "t", "t", "t").code == 2
    monkeypatch.delitem(sys.modules, "langgraph_aerospike.viewer")
    monkeypatch.setitem(sys.modules, "markdown_it", None)
    assert "[ui] extra" in command.run(capsys, embedded, "ui").err


def test_the_demo_has_each_status_and_seeds_only_once(embedded):
    saver = embedded.open()
    with running(embedded, "cookbooks/viewer/demo.py") as (client, page):
        assert all(name in text_of(page) for name in ("ticket-", "fork of chat-", "Twelve turns"))
        run_out_lock(saver, "chat-in-doubt")
        assert saver.get_thread("chat-in-doubt").in_doubt
        assert {info.status for info in saver.threads()} == {*STATUSES}
        assert "2 branches" in text_of(client.get("/thread?id=chat-wrong-refund"))
        assert "Prefers email" in text_of(client.get("/memories"))
        (answer,) = links_in(client.get("/waiting"), "answer", "data-dialog")
        events_of(
            client.post(answer, json={"choice": "approve", **hidden_fields(client.get(answer))})
        )
        assert "Done. Refunded ORD-10517." in text_of(client.get("/thread?id=chat-keyboard"))
    saver.delete_thread("chat-wrong-refund")
    count = len(saver.threads())
    with running(embedded, "cookbooks/viewer/demo.py"):
        assert len(saver.threads()) == count
