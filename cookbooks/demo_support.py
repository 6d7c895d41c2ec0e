"""What the demos share: choosing an engine, pausing, and checking what they claim."""

import argparse
import os
import shlex
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from langgraph_aerospike import AerospikeSaver, SaverError

LOCAL_SERVER = ("127.0.0.1", 3000)
EMBEDDED_URL = "embedded:///demo.db"


@dataclass
class Demo:
    saver: AerospikeSaver
    url: str
    prefix: str
    pauses: bool
    other_options: list[str]
    phases: int = 0

    def phase(self, title: str) -> None:
        if self.pauses and self.phases:
            input("\nPress Enter to go on. ")
        self.phases += 1
        print(f"\n== {self.phases}. {title}")

    def command(self, *words: str) -> str:
        """Return a command line that reaches this demo's threads, for pasting into a shell."""
        program = Path(sys.executable).with_name("langgraph-aerospike")
        program = program.relative_to(Path.cwd()) if program.is_relative_to(Path.cwd()) else program
        options = [] if self.url == os.environ.get("AEROSPIKE_URL") else ["--url", public(self.url)]
        options += [] if self.prefix == "langgraph" else ["--prefix", self.prefix]
        return shlex.join([str(program), *words, *options])


def public(url: str) -> str:
    return (
        url if url.startswith("embedded:") else "aerospike://" + url.split("://")[-1].split("@")[-1]
    )


def new_thread(name: str) -> dict:
    """A new id each time, so that a demo can be run again and again."""
    return {"configurable": {"thread_id": f"{name}-{uuid4().hex[:6]}"}}


def check(holds: object, claim: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}")
    print(f"  ok: {claim}")


def choose_url(given: str | None) -> str:
    if url := given or os.environ.get("AEROSPIKE_URL"):
        return url
    try:
        socket.create_connection(LOCAL_SERVER, timeout=0.5).close()
    except OSError:
        return EMBEDDED_URL
    return "aerospike://{}:{}/test".format(*LOCAL_SERVER)


@contextmanager
def start(description: str | None, passes_on: str | None = None) -> Iterator[Demo]:
    epilog = passes_on and f"Other options go to {passes_on}."
    parser = argparse.ArgumentParser(description=description, epilog=epilog)
    parser.add_argument("--url", help="else AEROSPIKE_URL, 127.0.0.1:3000 or the embedded engine")
    parser.add_argument("--prefix", default=os.environ.get("AEROSPIKE_PREFIX", "langgraph"))
    parser.add_argument("--no-pause", action="store_true", help="do not wait for Enter")
    options, others = parser.parse_known_args() if passes_on else (parser.parse_args(), [])
    url = choose_url(options.url)
    pauses = sys.stdin.isatty() and sys.stdout.isatty() and not options.no_pause
    try:
        with AerospikeSaver.from_conn_string(url, prefix=options.prefix) as saver:
            engine = "the embedded engine" if url.startswith("embedded:") else "Aerospike"
            print(f"Using {engine} at {public(url)}")
            yield Demo(saver, url, options.prefix, pauses, others)
    except SaverError as error:
        sys.exit(f"Error: {error}")
