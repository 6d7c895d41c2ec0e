"""How long the viewer's pages take in a real browser, over many threads and large ones."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from typing import Annotated, Any, NamedTuple, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import empty_checkpoint
from playwright.sync_api import Browser, Page

from benchmarks.graphs import TURN, Chat, DeltaState, counter
from benchmarks.tables import figure, table
from benchmarks.text import english
from langgraph_aerospike import AerospikeSaver
from langgraph_aerospike.viewer import create_app
from tests.support.browser import HOW_TO_GET_ONE, chromium, find_browser, serving
from tests.support.graphs import on, prose
from tests.viewer import samples

THREADS = 100_000
TURNS = 1000
_ROUNDS = 5
_WATCH_FOR_FREEZES = """
    window.longest = 0;
    new PerformanceObserver((frames) => {
        longest = Math.max(longest, ...frames.getEntries().map((frame) => frame.duration));
    }).observe({ type: "long-animation-frame" });
"""
_UNTIL_DRAWN = """async () => {
    await Promise.all([...document.querySelectorAll(".card img")].map((image) => image.decode()));
    await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
}"""


class TranscriptState(TypedDict):
    messages: Annotated[list[Any], TranscriptChannel(list)]


class DeltaMessagesChat(Chat):
    schema = DeltaState


class TranscriptChat(Chat):
    schema = TranscriptState


CHATS = {"`add_messages`": Chat, "DeltaChannel": DeltaMessagesChat, "Transcript": TranscriptChat}


class Visit(NamedTuple):
    title: str
    link: str
    shows: str
    """Text that proves that the page is the right one."""
    chat: type[Chat] | None = None
    """Whose graph the viewer gets."""


def fill(saver: AerospikeSaver) -> None:
    for kind in CHATS.values():
        chat = kind(saver, on(kind.__name__))
        for turn in range(TURNS):
            chat.turn(english(turn * TURN, TURN))
    counter(saver).invoke({"n": 0, "until": 50, "document": prose(20_000_000)}, on("large"))
    samples.converse(saver, on("photo"), samples.photo_message(samples.png(1300)), AIMessage("Oh."))
    for number in range(THREADS):
        config: Any = on(f"thread-{number}", checkpoint_ns="")
        metadata: Any = {"user_id": f"c{number % 2000}"}
        saver.put(config, empty_checkpoint(), metadata, {})


def _visits() -> Iterator[Visit]:
    newest, last_step, middle = f"thread-{THREADS - 1}", 3 * TURNS - 2, 3 * TURNS // 2
    yield Visit(f"The list, of {THREADS:,} threads", "./", newest)
    yield Visit("One user's threads", "./?where=user_id=c1999", newest)
    for channel, kind in CHATS.items():
        title, link = f"{TURNS:,} turns, {channel}", f"thread?id={kind.__name__}"
        yield Visit(title, link, f"Step {last_step}", kind)
        yield Visit(f"{title}, no graph", link, f"Step {last_step}")
    yield Visit("A step in its middle", f"thread?id=Chat&at={middle}", f"Step {middle}", Chat)
    compared = f"compare?a=Chat@{middle}&b=Chat"
    yield Visit("Comparing that with the head", compared, f"same up to step {middle}", Chat)
    yield Visit("50 steps beside a 20 MB value", "thread?id=large", "20,000,000 characters")
    yield Visit("A photo of 5 MB", "thread?id=photo", "It came like this.")


@contextmanager
def _new_viewer(browser: Browser, url: str, prefix: str, chat: type[Chat] | None) -> Iterator[Page]:
    with AerospikeSaver.from_conn_string(url, prefix=prefix) as saver:
        app = create_app(saver, authorize=lambda _: True, graph=chat and chat(saver).graph)
        with serving(lambda _: app) as (_, base), browser.new_context(base_url=base) as context:
            context.add_init_script(_WATCH_FOR_FREEZES)
            page = context.new_page()
            # This starts the browser's process, and reads no thread.
            page.goto("compare")
            yield page


def _row(page: Page, visit: Visit) -> list[str]:
    times, freezes = [], []
    for _ in range(1 + _ROUNDS):
        started = time.perf_counter()
        page.goto(visit.link)
        page.evaluate(_UNTIL_DRAWN)
        times.append(1000 * (time.perf_counter() - started))
        freezes.append(page.evaluate("longest"))
        assert visit.shows in page.inner_text("main"), visit.title
    # A browser reports no frame under 50 ms.
    freeze = figure(max(freezes)) if any(freezes) else "under 50"
    return [visit.title, figure(times[0]), figure(median(times[1:])), freeze]


def measure(browser: Browser, url: str, prefix: str) -> str:
    rows = []
    for visit in _visits():
        with _new_viewer(browser, url, prefix, visit.chat) as page:
            rows.append(_row(page, visit))
    return table(["Milliseconds until drawn", "First time", "Again", "Longest frame"], rows)


def run(saver: AerospikeSaver, url: str, prefix: str) -> str:
    if not (path := find_browser()):
        print(f"Leaving out the viewer: {HOW_TO_GET_ONE}.", file=sys.stderr)
        return ""
    fill(saver)
    with chromium(path) as browser:
        return measure(browser, url, prefix)
