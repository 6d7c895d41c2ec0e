"""The rows of the table. Each prepares a saver, and returns the operation to time."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from benchmarks.contenders import Contender
from benchmarks.graphs import TURN, Chat, DeltaChat, counter, new_thread
from benchmarks.text import english

Operation = tuple[Callable[[], Any], Callable[[Any], bool]]
"""What to time, and a check of its result."""

STEPS = 100
CHAT_ROUNDS = 41
loop = asyncio.Runner()
async_savers = AsyncExitStack()


class Workload(NamedTuple):
    title: str
    prepare: Callable[[Contender], Operation]
    rounds: int
    per: int = 1
    passes: int = 1
    """How often the rounds are run, on new threads. Close results need more samples."""


def talk(chat: Chat, until: int) -> Chat:
    while chat.turns < until:
        assert chat.is_whole(chat.turn(english(chat.turns * TURN, TURN)))
    return chat


def _steps(contender: Contender, extra: dict[str, str]) -> Operation:
    graph, config, ends = counter(contender.saver), new_thread(), count(STEPS, STEPS)
    graph.invoke({"n": 0, "until": 1, **extra}, config, durability="sync")
    return (
        lambda: graph.invoke({"until": next(ends) + 1}, config, durability="sync"),
        lambda state: state == {"n": state["until"], "until": state["n"], **extra},
    )


def small_step(contender: Contender) -> Operation:
    return _steps(contender, {})


def step_beside_document(contender: Contender) -> Operation:
    return _steps(contender, {"document": english(0, 400_000)})


def _new_long_thread(contender: Contender) -> dict[str, Any]:
    config = new_thread()
    counter(contender.saver).invoke({"n": 0, "until": 1998}, config, durability="sync")
    config["configurable"]["checkpoint_ns"] = ""
    return config


_long_thread = cache(_new_long_thread)


def _counts(tuples: list[Any]) -> list[int | None]:
    return [found.checkpoint["channel_values"].get("n") for found in tuples]


def latest(contender: Contender) -> Operation:
    config = _long_thread(contender)
    return lambda: contender.saver.get_tuple(config), lambda found: _counts([found]) == [1998]


def newest_ten(contender: Contender) -> Operation:
    config = _long_thread(contender)
    return (
        lambda: list(contender.saver.list(config, limit=10)),
        lambda found: _counts(found) == list(range(1998, 1988, -1)),
    )


def whole_history(contender: Contender) -> Operation:
    config = _long_thread(contender)
    return (
        lambda: list(contender.saver.list(config)),
        lambda found: _counts(found) == [*range(1998, -1, -1), None],
    )


def update_past(contender: Contender) -> Operation:
    graph = counter(contender.saver)
    past = iter(list(contender.saver.list(_new_long_thread(contender)))[100::9])
    return (
        lambda: graph.update_state(next(past).config, {"n": -1}),
        lambda fork: graph.get_state(fork).values["n"] == -1,
    )


def chat_turn(contender: Contender) -> Operation:
    chat = talk(Chat(contender.saver), 200 - CHAT_ROUNDS // 2 - 2)
    return lambda: chat.turn(english(chat.turns * TURN, TURN)), chat.is_whole


@cache
def _delta_chat(contender: Contender) -> Chat:
    return talk(DeltaChat(contender.saver), 49)


def delta_state(contender: Contender) -> Operation:
    chat = _delta_chat(contender)
    return lambda: chat.graph.get_state(chat.config).values, chat.is_whole


def delta_history(contender: Contender) -> Operation:
    chat = _delta_chat(contender)
    lengths = [2 * turn + step for turn in range(49) for step in range(3)]
    return (
        lambda: list(chat.graph.get_state_history(chat.config)),
        lambda found: [len(state.values["messages"]) for state in reversed(found)] == lengths,
    )


def concurrent_runs(contender: Contender) -> Operation:
    saver = loop.run(async_savers.enter_async_context(contender.async_saver()))
    graph = counter(saver, is_async=True)

    async def run_all() -> list[Any]:
        runs = (
            graph.ainvoke({"n": 0, "until": 10}, new_thread(), durability="sync") for _ in range(32)
        )
        return await asyncio.gather(*runs)

    return lambda: loop.run(run_all()), lambda states: [s["n"] for s in states] == [10] * 32


ALL = (
    Workload("One step, small state", small_step, 21, STEPS, passes=3),
    Workload("Load the latest checkpoint", latest, 501),
    Workload("Newest 10 of 2,000", newest_ten, 101),
    Workload("All 2,000", whole_history, 9),
    Workload("`update_state` at a past step", update_past, 201),
    Workload("Chat turn at 200 turns", chat_turn, CHAT_ROUNDS, passes=2),
    Workload("One step beside 400 KB", step_beside_document, 11, STEPS),
    Workload("`get_state`, DeltaChannel, 49 turns", delta_state, 21),
    Workload("Its whole `get_state_history`", delta_history, 3),
    Workload("32 async runs of 10 steps", concurrent_runs, 11),
)
