"""What langgraph.json names: a graph, and where the Agent Server keeps threads and memories."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt

from langgraph_aerospike import AerospikeSaver, AerospikeStore


@asynccontextmanager
async def saver() -> AsyncIterator[AerospikeSaver]:
    # Connecting blocks, which the server does not allow on its event loop.
    opened = await asyncio.to_thread(
        AerospikeSaver.from_conn_string,
        os.environ["AEROSPIKE_URL"],
        prefix=os.environ.get("AEROSPIKE_PREFIX", "langgraph"),
    )
    async with opened:
        yield opened


@asynccontextmanager
async def store() -> AsyncIterator[AerospikeStore]:
    opened = await asyncio.to_thread(
        AerospikeStore.from_conn_string,
        os.environ["AEROSPIKE_URL"],
        prefix=os.environ.get("AEROSPIKE_PREFIX", "langgraph"),
    )
    async with opened:
        yield opened


async def reply(state: MessagesState, runtime: Runtime) -> dict:
    """Stands in for a model with tools."""
    match state["messages"][-1].content.split():
        case ["refund", order]:
            answer = f"Refunded {order}." if interrupt(f"Refund {order}?") else "No refund."
        case ["remember", user, *words]:
            await runtime.store.aput(("users", user), "note", {"text": " ".join(words)})
            answer = "Noted."
        case ["recall", user]:
            answer = " ".join(m.value["text"] for m in await runtime.store.asearch(("users", user)))
        case ["wait"]:
            await asyncio.sleep(60)
            answer = "Done waiting."
        case words:
            answer = f"You said: {' '.join(words)}"
    return {"messages": [("ai", answer)]}


builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
# The server supplies the checkpointer and the store.
graph = builder.compile()
