"""What langgraph.json names: a graph, and the saver that the Agent Server keeps its threads in."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from langgraph_aerospike import AerospikeSaver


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


async def reply(state: MessagesState) -> dict:
    """Stands in for a model with tools."""
    match state["messages"][-1].content.split():
        case ["refund", order]:
            answer = f"Refunded {order}." if interrupt(f"Refund {order}?") else "No refund."
        case ["wait"]:
            await asyncio.sleep(60)
            answer = "Done waiting."
        case words:
            answer = f"You said: {' '.join(words)}"
    return {"messages": [("ai", answer)]}


builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
# The server supplies the checkpointer.
graph = builder.compile()
