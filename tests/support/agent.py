"""A `create_agent` agent whose turn is a tool call and an answer. The benchmark runs it too."""

import asyncio
import time

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult

QUESTION, RESULT, ANSWER = 300, 500, 1000
TURN = QUESTION + RESULT + ANSWER
MESSAGES_A_TURN = 4


class Model(BaseChatModel):
    """Calls the tool after a question, and answers after its result."""

    text: object
    """Takes an offset and a length."""
    seconds: float = 0.02

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        time.sleep(self.seconds)
        return self._reply(messages)

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        await asyncio.sleep(self.seconds)
        return self._reply(messages)

    def _reply(self, messages):
        turn = len(messages) // MESSAGES_A_TURN
        if isinstance(messages[-1], HumanMessage):
            call = {"name": "look_up", "args": {"turn": turn}, "id": f"call_{turn}"}
            reply = AIMessage("", tool_calls=[call])
        else:
            reply = AIMessage(self.text(turn * TURN + QUESTION + RESULT, ANSWER))
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Agent:
    def __init__(self, saver, text):
        def look_up(turn: int) -> str:
            """Look something up."""
            return text(turn * TURN + QUESTION, RESULT)

        self.model, self._text = Model(text=text), text
        self.graph = create_agent(self.model, [look_up], checkpointer=saver)

    def question(self, turn):
        """Return the input of a turn, counted from 1."""
        return {"messages": [HumanMessage(self._text((turn - 1) * TURN, QUESTION))]}

    def check(self, state, turn):
        messages = state["messages"]
        assert len(messages) == MESSAGES_A_TURN * turn
        assert messages[-1].content == self._text(turn * TURN - ANSWER, ANSWER)
