"""The graphs that the benchmarks run. Their nodes do next to nothing."""

import operator
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict
from uuid import uuid4

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, MessagesState, StateGraph

QUESTION, ANSWER = 300, 1500
TURN = QUESTION + ANSWER


def new_thread() -> dict[str, Any]:
    return {"configurable": {"thread_id": str(uuid4())}, "recursion_limit": 100_000}


class Counting(TypedDict, total=False):
    n: int
    until: int
    document: str


def counter(saver: Any, *, is_async: bool = False) -> Any:
    def count(state: Counting) -> Counting:
        return {"n": state["n"] + 1}

    def route(state: Counting) -> str:
        return "count" if state["n"] < state["until"] else END

    async def acount(state: Counting) -> Counting:
        return count(state)

    async def aroute(state: Counting) -> str:
        return route(state)

    builder = StateGraph(Counting).add_node("count", acount if is_async else count)
    builder.add_edge(START, "count").add_conditional_edges("count", aroute if is_async else route)
    return builder.compile(checkpointer=saver)


def _extend(items: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    return [*items, *(item for write in writes for item in write)]


class DeltaState(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(_extend)]


class FilesState(TypedDict):
    files: Annotated[dict[str, str], operator.or_]


class Chat:
    """A conversation that goes on by one question and one answer at a time."""

    schema: Any = MessagesState

    def __init__(self, saver: Any, config: dict[str, Any] | None = None, turns: int = 0) -> None:
        self.config = config or new_thread()
        self.turns = turns
        self._answer = ""
        builder = StateGraph(self.schema).add_node("reply", lambda state: self.reply(state))
        self.graph = builder.add_edge(START, "reply").compile(checkpointer=saver)

    def turn(self, text: str) -> Any:
        self._answer = text[QUESTION:]
        self.turns += 1
        return self.graph.invoke(self.ask(text[:QUESTION]), self.config, durability="sync")

    def ask(self, question: str) -> Any:
        return {"messages": [HumanMessage(question)]}

    def reply(self, state: Any) -> Any:
        return {"messages": [AIMessage(self._answer)]}

    def is_whole(self, state: Any) -> bool:
        messages = state["messages"]
        return len(messages) == 2 * self.turns and messages[-1].content == self._answer


class WindowChat(Chat):
    """Keeps the last 30 messages."""

    def reply(self, state: Any) -> Any:
        dropped = [RemoveMessage(message.id) for message in state["messages"][:-29]]
        return {"messages": [*dropped, AIMessage(self._answer)]}

    def is_whole(self, state: Any) -> bool:
        return len(state["messages"]) == min(30, 2 * self.turns)


class FilesChat(Chat):
    schema = FilesState

    def ask(self, question: str) -> Any:
        return {"files": {"task.md": question}}

    def reply(self, state: Any) -> Any:
        return {"files": {f"notes/{self.turns}.md": self._answer}}

    def is_whole(self, state: Any) -> bool:
        return len(state["files"]) == self.turns + 1


class DeltaMessagesChat(Chat):
    """The same messages as `Chat`, kept as the other savers keep them best."""

    schema = DeltaState


class DeltaChat(Chat):
    """Plain strings, so that the time is the saver's and not that of building messages."""

    schema = DeltaState

    def ask(self, question: str) -> Any:
        return {"messages": [question]}

    def reply(self, state: Any) -> Any:
        return {"messages": [self._answer]}

    def is_whole(self, state: Any) -> bool:
        return len(state["messages"]) == 2 * self.turns and state["messages"][-1] == self._answer
