"""A tool-calling support agent whose refunds need approval. Its model is a script."""

import re
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.types import Command

from langgraph_aerospike import guard

ORDERS = {"headphones": "ORD-10482", "keyboard": "ORD-10517"}
GREETING = """Hello! I can see **two recent orders**:

| Product | Order | Delivered |
| --- | --- | --- |
| Headphones | `ORD-10482` | Monday |
| Keyboard | `ORD-10517` | Tuesday |

How can I help?"""
ANSWERS = {
    "long": "A refund takes **three to five** working days.",
    "card": "It goes back to the card that you paid with.",
    "box": "Any box will do. Please put the cable in too.",
    "warranty": "Both have two years, counted from the delivery.",
    "parcel": "Most parcels reach us within two days.",
    "open": "We are here from 8 to 18, Monday to Friday.",
    "thanks": "You are welcome!",
}


def find_order(product: str) -> str:
    """Look up the customer's order for a product."""
    return ORDERS[product]


def refund(order: str) -> str:
    """Refund an order."""
    return f"Refunded {order}."


def email(document: str) -> str:
    """Send the customer a document."""
    return f"Sent the {document}."


class CarelessModel(BaseChatModel):
    """Takes the first product in the customer's last message for the broken one."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> BaseChatModel:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **options: Any) -> ChatResult:
        last = messages[-1]

        def call(name: str, **args: str) -> AIMessage:
            return AIMessage(
                "", tool_calls=[{"name": name, "args": args, "id": f"call{len(messages)}"}]
            )

        if last.type == "human":
            words = re.findall(r"\w+", last.text.lower())
            if products := [word for word in words if word in ORDERS]:
                reply = call("find_order", product=products[0])
            elif "email" in words:
                reply = call("email", document=words[-1])
            else:
                reply = AIMessage(next((ANSWERS[w] for w in words if w in ANSWERS), GREETING))
        elif last.name == "find_order":
            reply = call("refund", order=last.text)
        else:
            reply = AIMessage(
                f"Done. {last.text}" if last.status == "success" else "No refund was made."
            )
        used = [count_tokens_approximately(some) for some in (messages, [reply])]
        reply.usage_metadata = UsageMetadata(
            input_tokens=used[0], output_tokens=used[1], total_tokens=sum(used)
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])


def build(checkpointer: Any = None) -> Any:
    approval = HumanInTheLoopMiddleware({"refund": True})
    agent = create_agent(
        CarelessModel(),
        [find_order, refund, email],
        middleware=[approval],
        checkpointer=checkpointer,
    )
    return guard(agent, name="support", repeatable=["find_order"])


def approval_of(state: dict[str, Any]) -> Command:
    (question,) = state["__interrupt__"]
    return Command(resume={question.id: {"decisions": [{"type": "approve"}]}})


graph = build()
