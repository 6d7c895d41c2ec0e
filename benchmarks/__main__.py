"""Run the benchmarks, and print their tables as Markdown."""

import argparse
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from benchmarks import (
    first_visits,
    fresh,
    growth,
    history,
    memories,
    network,
    processor,
    runs,
    scale,
    speed,
    throughput,
    turns,
    viewer,
)
from benchmarks.contenders import PEERS, Contender, Encrypted, Limit, Ours, Uncached
from benchmarks.mongodb import mongodb
from tests.support.postgres import postgres
from tests.support.servers import ROOT, any_server

DOC = ROOT / "docs" / "performance.md"
# Each section, with the savers that it needs.
SECTIONS: dict[str, Sequence[type[Contender]]] = {
    "turns": turns.KINDS,
    "processor": processor.KINDS,
    "throughput": throughput.KINDS,
    "speed": (Ours, Uncached, Encrypted, Limit, *PEERS),
    "cold": (Ours, *PEERS),
    "storage": (Ours, *PEERS),
    "encrypted": (Ours, Encrypted),
    "sizing": (Ours,),
    "written": (Ours,),
    "threads": (Ours,),
    "images": (Ours,),
    "memory": (Ours,),
    "history": (Ours,),
    "recovery": (Ours,),
    "replay": (Ours,),
    "viewer": (Ours,),
    "network": (Ours, Uncached, *PEERS),
    **dict.fromkeys([*memories.SECTIONS, "store-cold"], ()),
}


@contextmanager
def _opened(section: str, urls: Mapping[str, str], name: str) -> Iterator[list[Any]]:
    with ExitStack() as stack:
        opened = []
        for kind in SECTIONS[section]:
            if kind.server is None or kind.server in urls:
                opened.append(kind(urls.get(kind.server, ""), name))
                stack.callback(opened[-1].drop)
        yield opened


def _section(section: str, urls: Mapping[str, str], options: argparse.Namespace) -> str:
    name = "bench" + os.urandom(3).hex()
    if section in memories.SECTIONS:
        return memories.run(section, urls, name)
    if section == "store-cold":
        return first_visits.run(urls, name)
    with ExitStack() as stack:
        meters = {}
        if section in ("turns", "network"):
            proxies = {
                server: stack.enter_context(network.delayed(u)) for server, u in urls.items()
            }
            urls = {server: url for server, (url, _) in proxies.items()}
            meters = {server: meter for server, (_, meter) in proxies.items()}
        savers = stack.enter_context(_opened(section, urls, name))
        ours, url = savers[0], urls["aerospike"]
        plot = DOC.with_name("growth.png") if options.write_docs else None
        measures = {
            "turns": lambda: turns.run(savers, meters),
            "processor": lambda: processor.run(savers, urls, name),
            "throughput": lambda: throughput.run(savers, urls, name),
            "speed": lambda: speed.run(savers, meters, options.only),
            "cold": lambda: fresh.cold(savers, urls, name),
            "storage": lambda: "\n\n".join(
                [growth.chat_curves(savers, plot), growth.tenfold(ours), growth.fork(ours)]
            ),
            "encrypted": lambda: growth.encrypted(*savers),
            "sizing": lambda: growth.sizing(ours),
            "written": lambda: scale.written_for_a_step(ours),
            "threads": lambda: scale.threads(ours, url),
            "images": lambda: scale.images(ours, url),
            "memory": lambda: fresh.memory(ours, url),
            "history": lambda: history.run(ours, url),
            "recovery": lambda: runs.recovery(ours, url),
            "replay": lambda: runs.replay(ours, url),
            "viewer": lambda: viewer.run(ours.saver, url, ours.prefix),
            "network": lambda: speed.run(savers, meters, options.only),
        }
        return measures[section]()


def _write(section: str, text: str) -> None:
    block = re.compile(f"(<!-- {section} -->\n).*?(<!-- end -->)", re.DOTALL)
    DOC.write_text(block.sub(lambda found: f"{found[1]}{text}\n{found[2]}", DOC.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default those in the docs"
    )
    parser.add_argument("--only", default="", help="time only the rows whose title matches this")
    parser.add_argument("--write-docs", action="store_true", help="update the tables in docs/")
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
        published = [name for name in SECTIONS if f"<!-- {name} -->" in DOC.read_text()]
        for section in options.sections or published:
            text = _section(section, urls, options)
            print(f"\n## {section}\n\n{text}", flush=True)
            if options.write_docs and text:
                _write(section, text)


if __name__ == "__main__":
    main()
