"""Keeping keys, passwords and customers' words out of error reports.

Error trackers record the local variables of each frame in a traceback. So a call that raises first
empties its frames. The traceback still says where it failed.
"""

import inspect
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from functools import wraps
from types import GeneratorType
from typing import Any, TypeVar

Call = TypeVar("Call", bound=Callable[..., Any])


def discreet(call: Call) -> Call:
    """Decorate a function, a coroutine or a stream that applications call."""

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            result = call(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            empty_frames(error)
            raise
        return _stream(result) if isinstance(result, GeneratorType) else result

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        try:
            return await call(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            empty_frames(error)
            raise

    async def async_stream(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        try:
            async for item in call(*args, **kwargs):
                yield item
        except BaseException as error:
            args, kwargs, item = (), {}, None
            empty_frames(error)
            raise

    wrapper: Any = coroutine if inspect.iscoroutinefunction(call) else function
    wrapped: Any = wraps(call)(async_stream if inspect.isasyncgenfunction(call) else wrapper)
    return wrapped  # type: ignore[no-any-return]


def _stream(items: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from items
    except BaseException as error:
        empty_frames(error)
        raise


def empty_frames(error: BaseException) -> None:
    """Also those of its causes, but not of an error that the caller was handling."""
    waiting, seen = [error], set()
    while waiting:
        if id(error := waiting.pop()) not in seen and error.__traceback__:
            seen.add(id(error))
            frames = traceback.walk_tb(error.__traceback__)
            if next(frames)[0].f_globals.get("__name__", "").startswith("langgraph_aerospike."):
                traceback.clear_frames(error.__traceback__)
                waiting += filter(None, [error.__cause__, error.__context__])
