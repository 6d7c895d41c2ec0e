"""A tool-calling support agent whose refunds need approval. Its model is a script."""

from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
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


def find_order(product: str) -> str:
    """Look up the customer's order for a product."""
    return ORDERS[product]


def refund(order: str) -> str:
    """Refund an order."""
    return f"Refunded {order}."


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
            products = [word for word in last.text.lower().split() if word in ORDERS]
            reply = call("find_order", product=products[0]) if products else AIMessage(GREETING)
        elif last.name == "find_order":
            reply = call("refund", order=last.text)
        else:
            reply = AIMessage(
                f"Done. {last.text}" if last.status == "success" else "No refund was made."
            )
        return ChatResult(generations=[ChatGeneration(message=reply)])


def build(checkpointer: Any = None) -> Any:
    approval = HumanInTheLoopMiddleware({"refund": True})
    agent = create_agent(
        CarelessModel(), [find_order, refund], middleware=[approval], checkpointer=checkpointer
    )
    return guard(agent, name="support", repeatable=["find_order"])


def approval_of(state: dict[str, Any]) -> Command:
    (question,) = state["__interrupt__"]
    return Command(resume={question.id: {"decisions": [{"type": "approve"}]}})


graph = build()
