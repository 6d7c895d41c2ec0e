"""A chat service. All its state is in Aerospike, so any worker can serve any request."""

import asyncio
import json
import logging
import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Annotated, Any, Literal
from uuid import uuid4

from assistant import Customer, build, memories_of
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Query, Request
from fastapi.responses import JSONResponse, StreamingResponse
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.types import Command

from langgraph_aerospike import (
    AerospikeSaver,
    AerospikeStore,
    Branch,
    ConflictError,
    NotFoundError,
    SaverError,
    ThreadInfo,
    TimeTravel,
    UsageError,
    guard,
)

URL = os.environ.get("AEROSPIKE_URL", "embedded:///chat.db")
PREFIX = os.environ.get("AEROSPIKE_PREFIX", "chat")
WAIT, RECOVERY_SECONDS = 2, 5
ALL = 10**9
NO_THREAD = "There is no such conversation."

saver = AerospikeSaver.from_conn_string(URL, prefix=PREFIX)
store = AerospikeStore.from_conn_string(URL, prefix=PREFIX)
logger = logging.getLogger("uvicorn.error")


def owner_of(thread: ThreadInfo) -> Customer:
    return Customer(thread.metadata["user_id"])


graph = guard(build(saver, store), name="assistant", context=owner_of, wait=WAIT)
travel = TimeTravel(graph)


async def keep_recovering() -> None:
    """Finish the runs of workers that have died. Every worker does this, and each run goes once."""
    while True:
        try:
            report = await graph.arecover()
        except SaverError as error:
            logger.warning("Recovery has to wait: %s", error)
        else:
            for thread_id in report.in_doubt + report.failed:
                logger.warning("Thread %s needs a person", thread_id)
        await asyncio.sleep(RECOVERY_SECONDS)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with saver, store:
        recovery = asyncio.create_task(keep_recovering())
        yield
        recovery.cancel()


app = FastAPI(title="Chat service", lifespan=lifespan)


@app.exception_handler(SaverError)
def explain(request: Request, error: SaverError) -> JSONResponse:
    # Not the message, which is for operators: it can name hosts, and other customers' threads.
    statuses = {UsageError: 400, NotFoundError: 404, ConflictError: 409}
    status = next((code for kind, code in statuses.items() if isinstance(error, kind)), 503)
    logger.warning("%s: %s", type(error).__name__, error)
    return JSONResponse({"detail": type(error).__name__}, status)


# X-User and X-Role stand in for a login. Anyone can send them.
User = Annotated[str, Header(alias="X-User", pattern=r"^[\w-]+$")]
Text = Annotated[str, Body(embed=True, min_length=1)]
Limit = Annotated[int, Query(ge=1, le=100)]


def is_manager(role: Annotated[str, Header(alias="X-Role")] = "") -> None:
    if role != "manager":
        raise HTTPException(403, "This is for managers.")


async def existing(thread_id: str) -> ThreadInfo:
    if not (thread := await saver.aget_thread(thread_id)) or thread.forked_from:
        raise HTTPException(404, NO_THREAD)
    return thread


async def owned(thread_id: str, user: User) -> ThreadInfo:
    if (thread := await existing(thread_id)).metadata.get("user_id") != user:
        raise HTTPException(404, NO_THREAD)
    return thread


Owned = Annotated[ThreadInfo, Depends(owned)]
Existing = Annotated[ThreadInfo, Depends(existing)]


def config_of(thread: ThreadInfo, **more: str) -> dict[str, Any]:
    return {"configurable": {"thread_id": thread.thread_id, **more}}


async def streamed_run(thread: ThreadInfo, given: Any, config: Any = None) -> StreamingResponse:
    """Stream the model's words as server-sent events. The last says whether approval is needed."""
    options = {"context": owner_of(thread), "stream_mode": ["values", "messages"]}
    chunks = graph.astream(given, config or config_of(thread), **options)
    # The state comes first, so a run that the guard refuses raises before the response begins.
    await anext(chunks)

    async def events() -> AsyncIterator[str]:
        async with aclosing(chunks):
            async for mode, chunk in chunks:
                if mode == "messages" and isinstance(chunk[0], AIMessage) and chunk[0].text:
                    yield f"data: {json.dumps({'text': chunk[0].text})}\n\n"
        after = await saver.aget_thread(thread.thread_id)
        yield f"data: {json.dumps({'waiting': bool(after and after.interrupted)})}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


async def tips_of(thread: ThreadInfo) -> list[Branch]:
    """A thread that has only a title has no branch yet."""
    return await travel.abranches(thread.thread_id) if thread.checkpoints else []


def summary(thread: ThreadInfo) -> dict[str, Any]:
    return {
        "id": thread.thread_id,
        "title": thread.metadata.get("title"),
        "updated_at": thread.updated_at,
        "questions": [{"id": asked.id, "value": asked.value} for asked in thread.interrupts],
        "cursor": thread.cursor,
    }


@app.get("/health")
async def health() -> dict[str, Any]:
    return {"seconds": await saver.aping(), "worker": os.getpid()}


@app.post("/threads", status_code=201)
async def start(user: User, title: Text) -> dict[str, str]:
    await saver.aupdate_thread(new_id := uuid4().hex, metadata={"user_id": user, "title": title})
    return {"id": new_id}


@app.get("/threads")
async def sidebar(user: User, limit: Limit = 20, after: str | None = None) -> list[Any]:
    page = await saver.athreads(filter={"user_id": user}, forks=False, limit=limit, after=after)
    return [summary(thread) for thread in page]


@app.patch("/threads/{thread_id}", status_code=204)
async def rename(thread: Owned, title: Text) -> None:
    await saver.aupdate_thread(thread.thread_id, metadata={"title": title})


@app.get("/threads/{thread_id}/messages")
async def messages(thread: Owned) -> list[Any]:
    said = (await graph.aget_state(config_of(thread))).values.get("messages", [])
    return [{"id": m.id, "role": m.type, "text": m.text} for m in said if m.text]


@app.post("/threads/{thread_id}/messages")
async def send(thread: Owned, text: Text) -> StreamingResponse:
    return await streamed_run(thread, {"messages": [HumanMessage(text)]})


@app.put("/threads/{thread_id}/messages/{message_id}")
async def edit(thread: Owned, message_id: str, text: Text) -> StreamingResponse:
    said = await travel.amessages(config_of(thread))
    if not (old := [s for s in said if s.role == "human" and s.value.id == message_id]):
        raise HTTPException(404, "You sent no such message.")
    fork = await travel.afork(old[0], {"messages": [HumanMessage(text, id=message_id)]})
    return await streamed_run(thread, None, fork)


@app.get("/threads/{thread_id}/branches")
async def branches(thread: Owned) -> list[Any]:
    tips = await tips_of(thread)
    return [{"id": b.config["configurable"]["checkpoint_id"], "is_head": b.is_head} for b in tips]


@app.put("/threads/{thread_id}/head", status_code=204)
async def switch(thread: Owned, branch: Text) -> None:
    await travel.acheckout(config_of(thread, checkpoint_id=branch))


@app.get("/approvals", dependencies=[Depends(is_manager)])
async def inbox(limit: Limit = 20, after: str | None = None) -> list[Any]:
    page = await saver.athreads(interrupted=True, limit=limit, after=after)
    return [summary(thread) for thread in page]


@app.post("/approvals/{thread_id}/{question_id}", dependencies=[Depends(is_manager)])
async def decide(
    thread: Existing,
    question_id: str,
    decision: Annotated[Literal["approve", "reject"], Body(embed=True)],
) -> dict[str, str]:
    answer = Command(resume={question_id: {"decisions": [{"type": decision}]}})
    # Not streamed, so that a manager who hangs up cannot stop a refund halfway.
    state = await graph.ainvoke(answer, config_of(thread), context=owner_of(thread))
    return {"text": state["messages"][-1].text}


@app.get("/me/memories")
async def memories(user: User) -> dict[str, str]:
    found = await store.asearch(memories_of(user), limit=ALL)
    return {memory.key: memory.value["fact"] for memory in found}


@app.delete("/me/memories/{key}", status_code=204)
async def forget(user: User, key: str) -> None:
    await store.adelete(memories_of(user), key)


async def whole(thread: ThreadInfo) -> dict[str, Any]:
    """Return all that was said in a thread, on every branch."""
    said = [await travel.amessages(tip) for tip in await tips_of(thread)]
    fields = ("time", "role", "text", "tool_calls")
    lines = [[{name: getattr(one, name) for name in fields} for one in branch] for branch in said]
    return {**summary(thread), "branches": lines}


@app.get("/me/export")
async def export(user: User) -> dict[str, Any]:
    threads = await saver.athreads(filter={"user_id": user})
    return {"threads": [await whole(t) for t in threads], "memories": await memories(user)}


@app.delete("/me")
async def erase(user: User) -> dict[str, Any]:
    report = await saver.adelete_threads(filter={"user_id": user})
    forgotten = await store.adelete_namespace(memories_of(user))
    return {"threads": len(report.threads), "memories": forgotten, "pinned": report.pinned}
