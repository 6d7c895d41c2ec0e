"""Run the benchmarks, and print their tables as Markdown."""

import argparse
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks import contenders, fresh, growth, history, network, speed
from benchmarks.mongodb import mongodb
from tests.support.postgres import postgres
from tests.support.servers import ROOT, any_server

SECTIONS = ("speed", "storage", "sizing", "cold", "memory", "history", "network")
DOC = ROOT / "docs" / "performance.md"


@contextmanager
def _opened(urls: Mapping[str, str], name: str) -> Iterator[list[contenders.Contender]]:
    with ExitStack() as stack:
        opened = []
        for kind in contenders.ALL:
            if kind.server is None or kind.server in urls:
                opened.append(kind(urls.get(kind.server, ""), name))
                stack.callback(opened[-1].drop)
        yield opened


def _section(section: str, urls: Mapping[str, str], options: argparse.Namespace) -> str:
    name = "bench" + os.urandom(3).hex()
    with ExitStack() as stack:
        meters = {}
        if section == "network":
            proxies = {
                server: stack.enter_context(network.delayed(u)) for server, u in urls.items()
            }
            urls = {server: url for server, (url, _) in proxies.items()}
            meters = {server: meter for server, (_, meter) in proxies.items()}
        savers = stack.enter_context(_opened(urls, name))
        ours = savers[0]
        if section == "storage":
            plot = DOC.with_name("growth.png") if options.write_docs else None
            parts = [growth.chat_curves(savers, plot), growth.tenfold(ours), growth.fork(ours)]
            return "\n\n".join([*parts, growth.encrypted(ours)])
        if section == "sizing":
            return growth.sizing(ours)
        if section == "cold":
            return fresh.cold(savers, urls, name)
        if section == "history":
            return history.run(ours, urls["aerospike"])
        if section == "memory":
            return fresh.memory(ours, urls["aerospike"])
        return speed.run(savers, meters, options.only)


def _write(doc: Path, section: str, text: str) -> None:
    block = re.compile(f"(<!-- {section} -->\n).*?(<!-- end -->)", re.DOTALL)
    doc.write_text(block.sub(lambda found: f"{found[1]}{text}\n{found[2]}", doc.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--only", default="", help="time only the rows whose title matches this")
    parser.add_argument("--write-docs", action="store_true", help="update docs/performance.md")
    for server in ("aerospike", "postgres", "mongodb"):
        parser.add_argument(f"--{server}", metavar="URL", help="use this server, and start none")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section is called {', '.join(unknown)}")
    with ExitStack() as stack:
        found = {
            "aerospike": options.aerospike or stack.enter_context(any_server())[0],
            "postgres": options.postgres or stack.enter_context(postgres()),
            "mongodb": options.mongodb or stack.enter_context(mongodb()),
        }
        if not found["aerospike"]:
            parser.error("found no Aerospike: give --aerospike URL, run Docker, or put asd on PATH")
        for server in (server for server, url in found.items() if not url):
            print(f"Leaving out {server}: put it on PATH, or give --{server} URL.", file=sys.stderr)
        urls = {server: url for server, url in found.items() if url}
        for section in options.sections or SECTIONS:
            text = _section(section, urls, options)
            print(f"\n## {section}\n\n{text}", flush=True)
            if options.write_docs:
                _write(DOC, section, text)


if __name__ == "__main__":
    main()
