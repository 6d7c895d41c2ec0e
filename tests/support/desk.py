"""A support desk whose effects go into a ledger outside the database, and ways to cut it off."""

import os
import signal
from pathlib import Path

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from langgraph_aerospike import AerospikeSaver
from langgraph_aerospike.saver import threads_of
from langgraph_aerospike.storage.transaction import changes_of
from tests.support.processes import running


class Ledger:
    """Lines in a file, which outlast the process that wrote them."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()
        self.dies_after = None
        """A line after which the process that writes it kills itself."""

    def add(self, line):
        with self.path.open("a") as file:
            file.write(f"{line}\n")
        if line == self.dies_after:
            os.kill(os.getpid(), signal.SIGKILL)
        return line

    @property
    def lines(self):
        return self.path.read_text().splitlines()


class Clerk(BaseChatModel):
    """Takes "pay 40, mail 7" for two tool calls, and otherwise repeats what it was told last.

    As a provider does, it refuses a conversation in which a call has no result.
    """

    ledger: object = None

    @property
    def _llm_type(self):
        return "clerk"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        called = [call["id"] for m in messages if isinstance(m, AIMessage) for call in m.tool_calls]
        assert sorted(called) == sorted(m.tool_call_id for m in messages if m.type == "tool")
        last = messages[-1]
        if self.ledger:
            self.ledger.add(f"model {len(messages)}")
        orders = [words.split() for words in last.content.split(", ")]
        if isinstance(last, HumanMessage) and all(len(o) == 2 and o[1].isdigit() for o in orders):
            calls = [
                {"name": name, "args": {"amount": int(amount)}, "id": os.urandom(6).hex()}
                for name, amount in orders
            ]
            reply = AIMessage("", tool_calls=calls)
        else:
            reply = AIMessage(f"re: {last.content}")
        return ChatResult(generations=[ChatGeneration(message=reply)])


def desk_tools(ledger):
    @tool
    def pay(amount: int) -> str:
        """Pay."""
        return ledger.add(f"paid {amount}")

    @tool
    def mail(amount: int) -> str:
        """Send an email."""
        return ledger.add(f"mailed {amount}")

    @tool
    def look_up(amount: int) -> str:
        """Look an order up."""
        return ledger.add(f"looked {amount}")

    return [pay, mail, look_up]


def agent(saver, tools, *, asks=False, middleware=(), model=None, **options):
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware

    middleware = [*middleware, *[HumanInTheLoopMiddleware({"pay": True})] * asks]
    return create_agent(
        model or Clerk(), tools, middleware=middleware, checkpointer=saver, **options
    )


def hand_built(saver, tools, model=None, **options):
    """An agent whose one `ToolNode` makes all of a message's calls."""
    model = model or Clerk()
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode(tools, **options))
    builder.add_edge(START, "model").add_edge("tools", "model")
    return builder.add_conditional_edges("model", tools_condition).compile(checkpointer=saver)


APPROVE, REJECT = ({"decisions": [{"type": kind}]} for kind in ("approve", "reject"))


def said(text):
    return {"messages": [HumanMessage(text)]}


def answer(state, value):
    return Command(resume={state["__interrupt__"][0].id: value})


def results(state):
    return [m.content for m in state["messages"] if isinstance(m, ToolMessage)]


def run_out_lock(saver, thread_id="t"):
    """Stand in for the 20 seconds that a dead worker's lock lasts."""

    def build(txn):
        if txn.base.lock:
            changes_of(txn).lock = (txn.base.lock[0], 1)

    threads_of(saver).database.update(thread_id, build)


def _work(url, prefix, path, line, work, arguments):
    ledger = Ledger(path)
    ledger.dies_after = line
    work(AerospikeSaver.from_conn_string(url, prefix=prefix), ledger, *arguments)


def killed(backend, ledger, line, work, *arguments, thread_id="t"):
    """Run `work(saver, ledger, ...)` in a process that is killed once it has written that line."""
    with running(_work, backend.url, backend.prefix, ledger.path, line, work, arguments) as process:
        process.join()
    assert process.exitcode == -signal.SIGKILL
    run_out_lock(backend.open(), thread_id)
