"""Threads with hostile, large and odd contents, for the viewer to show."""

import base64
import struct
import zlib
from typing import TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.func import entrypoint, task
from langgraph.graph import MessagesState

from tests.support.graphs import Log, chain, noise, note, on

SCRIPT = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>\'"{{7*7}}'


def png(side):
    """A picture of noise, whose file takes three bytes for each pixel."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = b"".join(b"\0" + noise(3 * side, row) for row in range(side))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows, 1)) + chunk(b"IEND", b"")
    )


def photo_message(picture):
    url = "data:image/png;base64," + base64.b64encode(picture).decode()
    blocks = [
        {"type": "text", "text": "It came like this."},
        {"type": "image_url", "image_url": {"url": url}},
    ]
    return HumanMessage(blocks)


def converse(saver, config, question, *replies):
    graph = chain(MessagesState, saver, reply=lambda _: {"messages": list(replies)})
    graph.invoke({"messages": [question]}, config)


def hostile(saver, remote):
    """Store markup wherever stored text can be. Return the thread's id."""
    thread_id = f"../a/b?c#d @{SCRIPT}"
    markdown = (
        f"**bold** {SCRIPT}\n\n![seen]({remote}/markdown.png) <img src='{remote}/html.png'>\n\n"
        "[run](javascript:window.ran=1) [inside](./delete?id=t) [data](data:text/html,x) "
        f"<javascript:window.ran=1> [fine]({remote}/page)\n\n| a |\n| --: |\n| {SCRIPT} |"
    )
    svg = "data:image/svg+xml;base64," + base64.b64encode(b"<svg onload='window.ran=1'/>").decode()
    images = [
        {"type": "image_url", "image_url": {"url": url}} for url in (f"{remote}/block.png", svg)
    ]
    converse(
        saver,
        {**on(thread_id), "metadata": {SCRIPT: SCRIPT}},
        HumanMessage([{"type": "text", "text": SCRIPT}, *images]),
        AIMessage("", tool_calls=[{"name": SCRIPT, "args": {SCRIPT: SCRIPT}, "id": SCRIPT}]),
        ToolMessage(SCRIPT, tool_call_id=SCRIPT, name=SCRIPT),
        AIMessage(markdown, id=SCRIPT),
    )
    return thread_id


def failing(saver):
    def charge(state):
        raise RuntimeError("The card was declined.")

    return chain(Log, saver, prepare=note("prepared"), charge=charge)


def functional(saver):
    @task
    def double(n):
        return 2 * n

    @entrypoint(checkpointer=saver)
    def doubling(numbers):
        return {"total": sum(double(n).result() for n in numbers)}

    return doubling


class Ticket(TypedDict, total=False):
    request: str
    amount: int
    outcome: str


def tickets(saver, resolve=lambda state: None):
    def decide(state):
        resolve(state)
        return {"outcome": f"We will {state['request']} for {state['amount']} euros today"}

    return chain(Ticket, saver, price=lambda _: {"amount": 40}, decide=decide)
