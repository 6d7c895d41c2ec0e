"""The demos, run as a newcomer runs them."""

import os
import pty
import re
import shlex
import socket
import subprocess
import sys

import pytest

from tests.support import command
from tests.support.servers import ROOT, free_ports
from tests.viewer.client import viewer


def demo_command(name, backend):
    return [
        sys.executable,
        ROOT / "cookbooks" / name / "demo.py",
        "--url",
        backend.url,
        "--prefix",
        backend.prefix,
    ]


def run_demo(name, backend):
    done = subprocess.run(demo_command(name, backend), capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout + done.stderr
    engine = "the embedded engine" if backend.url.startswith("embedded") else "Aerospike"
    assert done.stdout.startswith(f"Using {engine} at ")
    return done.stdout


def run_suggestions(printed, backend, capsys):
    lines = [shlex.split(line) for line in printed.splitlines() if "langgraph-aerospike " in line]
    outcomes = [
        command.run(
            capsys, backend, *words[1 : words.index("--url" if "--url" in words else "--prefix")]
        )
        for words in lines
    ]
    assert {outcome.code for outcome in outcomes} == {0}
    return [outcome.out for outcome in outcomes]


def test_path_correction_can_be_run_again_and_its_commands_work(backend, capsys, monkeypatch):
    def print_first_page(site, port, page, announce):
        print(viewer(site.saver).get(page).text)

    monkeypatch.setattr("langgraph_aerospike.viewer.serve", print_first_page)
    for _ in range(2):
        printed = run_demo("agent-path-correction", backend)
        assert "Refund selected for order ORD-10482" in printed
        assert "Outcome:        Replacement selected for order ORD-10482" in printed
        assert "Reused:   replacement for ORD-10533, refund for ORD-10482" in printed
        assert "Press Enter" not in printed
    assert "langgraph-aerospike ui " in printed.splitlines()[-1]
    log, diff, page = run_suggestions(printed, backend, capsys)
    assert "|/" in log
    assert "-> replacement" in diff
    assert re.search("diverged .*<del>Refund</del>.*<ins>Replacement</ins>", page, re.DOTALL)


def test_time_travel(backend):
    assert "n = 110 after running b" in run_demo("time-travel", backend)


def test_human_in_the_loop(backend):
    printed = run_demo("human-in-the-loop", backend)
    assert all(line in printed for line in ("B saw 50", "B saw 51", "the outcome is: refunded"))


def test_the_support_desk_in_python_and_in_five_commands(backend, capsys):
    printed = run_demo("support-desk", backend)
    assert "fork: Done. Refunded ORD-10482." in printed
    threads, log, fork, diff, pin = run_suggestions(printed, backend, capsys)
    assert ("chat-" in threads, "[answered approve]" in log, "Pinned" in pin) == (True,) * 3
    assert "waits for an answer" in fork
    assert "refund(order=ORD-10482)" in diff


@pytest.mark.parametrize(("options", "pauses"), [([], 8), (["--no-pause"], 0)])
def test_the_demo_pauses_on_a_terminal(embedded, options, pauses):
    ours, theirs = pty.openpty()
    os.write(ours, b"\n" * pauses)
    words = [*demo_command("agent-path-correction", embedded), *options]
    subprocess.run(words, stdin=theirs, stdout=theirs, stderr=theirs, check=True, timeout=60)
    os.write(theirs, b"THE END")
    printed = b""
    while not printed.endswith(b"THE END"):
        printed += os.read(ours, 65536)
    assert printed.count(b"Press Enter") == pauses


def test_the_order_in_which_a_demo_looks_for_an_engine(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "cookbooks")
    import demo_support

    address = ("127.0.0.1", *free_ports(1))
    monkeypatch.setattr(demo_support, "LOCAL_SERVER", address)
    monkeypatch.delenv("AEROSPIKE_URL", raising=False)
    assert demo_support.choose_url(None) == "embedded:///demo.db"
    with socket.create_server(address):
        assert demo_support.choose_url(None) == f"aerospike://127.0.0.1:{address[1]}/test"
        monkeypatch.setenv("AEROSPIKE_URL", "from the environment")
        assert demo_support.choose_url(None) == "from the environment"
        assert demo_support.choose_url("given") == "given"
    with pytest.raises(SystemExit, match="FAILED: it holds"):
        demo_support.check(False, "it holds")


@pytest.mark.long
def test_a_worker_dies_in_the_middle_of_a_refund(backend):
    printed = run_demo("crash-recovery", backend)
    assert "pay({'amount': 40})" in printed
    assert "ok: done, with one payment" in printed
