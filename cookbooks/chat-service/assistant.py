"""The agent behind the service. Its model is a script, and its refunds need approval."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelRequest, dynamic_prompt
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult


@dataclass
class Customer:
    """Whose conversation a run is, also when a manager resumes it."""

    id: str


def memories_of(customer: str) -> tuple[str, str]:
    return ("customers", customer)


async def remember(fact: str, runtime: ToolRuntime[Customer]) -> str:
    """Keep a fact about the customer for their later conversations."""
    await runtime.store.aput(memories_of(runtime.context.id), uuid4().hex, {"fact": fact})
    return "I will remember that."


def refund(order: str) -> str:
    """Refund an order."""
    return f"Refunded {order}."


@dynamic_prompt
async def known_facts(request: ModelRequest) -> str:
    found = await request.runtime.store.asearch(memories_of(request.runtime.context.id), limit=20)
    return "; ".join(memory.value["fact"] for memory in found) or "nothing yet"


class ScriptedModel(BaseChatModel):
    """Obeys "remember FACT" and "refund ORDER", and repeats anything else, word by word."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> BaseChatModel:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **options: Any) -> ChatResult:
        return generate_from_stream(self._stream(messages))

    def _stream(
        self, messages: list[BaseMessage], *_: Any, **options: Any
    ) -> Iterator[ChatGenerationChunk]:
        prompt, last = messages[0], messages[-1]
        verb, _, rest = last.text.partition(" ")
        argument = {"remember": "fact", "refund": "order"}.get(verb.lower())
        if last.type == "human" and argument:
            call = {"name": verb.lower(), "args": json.dumps({argument: rest}), "id": uuid4().hex}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))
            return
        if last.type == "human":
            reply = f"You said: {last.text} (I know: {prompt.text})"
        else:
            reply = last.text if last.status == "success" else "That was not approved."
        for word in re.findall(r"\s*\S+", reply):
            yield ChatGenerationChunk(message=AIMessageChunk(word))


def build(checkpointer: Any = None, store: Any = None) -> Any:
    return create_agent(
        ScriptedModel(),
        [remember, refund],
        middleware=[known_facts, HumanInTheLoopMiddleware({"refund": True})],
        context_schema=Customer,
        checkpointer=checkpointer,
        store=store,
    )
