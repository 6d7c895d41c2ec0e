"""The docs' code, run as it stands, prints what they say."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver

from tests.support.graphs import chat, on, say
from tests.support.memories import MemoryBackend
from tests.support.postgres import postgres
from tests.support.servers import ROOT

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n", re.DOTALL | re.MULTILINE)


def check(words, promised, folder, environment):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(words, cwd=folder, env=environment, **output)
    printed = "".join(f"{line.rstrip()}\n" for line in done.stdout.splitlines())
    lines = (
        r"(.*\n)*" if line == "..." else re.escape(line).replace(r"\.\.\.", ".*") + "\n"
        for line in promised.splitlines()
    )
    assert re.fullmatch("".join(lines), printed), (words, printed)


def follow(page, folder, **variables):
    """Return how many programs and commands of a page were run."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "COLUMNS": "200", **variables}
    blocks, count = BLOCK.findall((ROOT / page).read_text()), 0
    for (kind, code), (next_kind, promised) in zip(blocks, [*blocks[1:], ("", "")], strict=True):
        runs = []
        if named := re.match(r"# (\w+\.py)\n", code):
            (folder / named[1]).write_text(code)
        elif kind == "python":
            assert next_kind == "text", code
            runs = [([sys.executable, "-c", code], promised)]
        elif kind == "console":
            steps = (step.partition("\n") for step in re.split(r"(?m)^\$ ", code)[1:])
            runs = [(["bash", "-c", line], promised) for line, _, promised in steps]
        for words, promised in runs:
            check(words, promised, folder, environment)
        count += len(runs)
    return count


def test_the_readmes_example(tmp_path):
    assert follow("README.md", tmp_path) == 1


def test_the_recipes(backend, tmp_path):
    with ExitStack() as stack:
        stack.enter_context(MemoryBackend(backend.url, backend.prefix))
        if url := stack.enter_context(postgres()):
            (old := stack.enter_context(PostgresSaver.from_conn_string(url))).setup()
        else:
            old = stack.enter_context(SqliteSaver.from_conn_string(str(tmp_path / "old.db")))
        say(chat(old), on("old-1"), "hello")
        places = {"AEROSPIKE_URL": backend.url, "AEROSPIKE_PREFIX": backend.prefix}
        assert follow("docs/recipes.md", tmp_path, OLD=url or "sqlite:///old.db", **places) > 15


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("cookbooks/*/*.md")]
    links = [
        (page, page.parent / path if path else page, anchor)
        for page in pages
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    assert [
        (page.name, target.name, anchor)
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ] == []
