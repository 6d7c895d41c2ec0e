"""What an overseer can see of LangGraph's loop. Nothing else reads that loop's attributes."""

import asyncio
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from langgraph.channels import UntrackedValue
from langgraph.constants import END, START
from langgraph.types import Send

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.runtime import Job, Wait


@dataclass(eq=False)
class TaskView:
    """One of LangGraph's tasks, and the loop of the graph or subgraph that it is in."""

    _task: Any
    _loop: Any
    is_stranger: bool
    """Whether a step has started its graph as a run of its own, on another thread."""
    amend: Callable[[list[tuple[str, Any]]], list[tuple[str, Any]]] | None = None
    """An overseer may set this, to change the task's writes once its routers have run."""

    @property
    def id(self) -> str:
        return str(self._task.id)

    @property
    def name(self) -> str:
        return str(self._task.name)

    @property
    def input(self) -> Any:
        return self._task.input

    @property
    def kind(self) -> Literal["node", "task"]:
        return "task" if self._task.path[-1] is True else "node"

    @property
    def is_sent(self) -> bool:
        return bool(self._task.path[0] == "__pregel_push")

    @property
    def namespace(self) -> str:
        """That of the task's checkpoint."""
        return "|".join(self._loop.checkpoint_ns)

    @property
    def own_namespace(self) -> str:
        return str(self._task.config["configurable"]["checkpoint_ns"])

    @property
    def checkpoint_id(self) -> str:
        return str(self._task.config["configurable"]["checkpoint_map"][self.namespace])

    @property
    def root_checkpoint_id(self) -> str:
        return str(self._task.config["configurable"]["checkpoint_map"][""])

    @property
    def parent_checkpoint_id(self) -> str | None:
        parent = self._loop.prev_checkpoint_config
        return parent and parent["configurable"].get("checkpoint_id")  # type: ignore[no-any-return]

    @property
    def is_stored(self) -> bool:
        """Whether its checkpoint is saved before the next, so that a resumed run has its id too."""
        loop = self._loop
        return bool(loop.checkpointer) and loop.durability != "exit" and not self.is_stranger

    @property
    def is_at_loaded_checkpoint(self) -> bool:
        return bool(self._loop.checkpoint["id"] == self._loop.checkpoint_id_saved)

    @property
    def has_breakpoint_before(self) -> bool:
        """Whether one holds up its step, for its own sake or that of a task beside it."""
        names = self._loop.interrupt_before
        return bool(names) and any(_is_among(names, t.name) for t in [*self._loop.tasks.values()])

    @property
    def has_breakpoint_after(self) -> bool:
        return self.kind == "node" and _is_among(self._loop.interrupt_after, self.name)

    @property
    def has_stopped_at_breakpoint(self) -> bool:
        return self._loop.status in ("interrupt_before", "interrupt_after")

    @property
    def path(self) -> tuple[Any, ...]:
        return tuple(self._task.path)

    @property
    def loop(self) -> object:
        """Stands for one call of a graph or a subgraph."""
        return self._loop

    @property
    def step(self) -> int:
        return int(self._loop.step)

    @property
    def node(self) -> Any:
        """The compiled node, or `None` for a `@task`."""
        return self._loop.nodes.get(self.name) if self.kind == "node" else None

    @property
    def is_entrypoint(self) -> bool:
        return self.kind == "node" and END in self._loop.specs

    @property
    def channels(self) -> Collection[str]:
        return self._loop.specs.keys()  # type: ignore[no-any-return]

    @property
    def due(self) -> list[str | Send]:
        """The nodes of the present step, as the step before led to them."""
        tasks = [task for task in [*self._loop.tasks.values()] if len(task.path) < 4]
        return [Send(t.name, t.input) if t.path[0] == "__pregel_push" else t.name for t in tasks]

    @property
    def state(self) -> dict[str, Any]:
        """What the channels hold now, but for those that no checkpoint would."""
        return {
            name: channel.get()
            for name, channel in self._loop.channels.items()
            if channel.is_available() and not isinstance(channel, UntrackedValue)
        }

    def lift_breakpoints(self) -> Any:
        """Let the loop run through its breakpoints. Return the names that it would stop before."""
        names, self._loop.interrupt_before = self._loop.interrupt_before, ()
        self._loop.interrupt_after = ()
        return names

    def untracked(self, channels: list[Any]) -> list[str]:
        specs = self._loop.specs
        return [name for name in channels if isinstance(specs.get(name), UntrackedValue)]

    def finish(self) -> None:
        if self.amend:
            writes = self.amend([*self._task.writes])
            self._task.writes.clear()
            self._task.writes.extend(writes)

    def take_updates(self) -> list[tuple[str, Any]]:
        """Remove and return what the step has written to the state directly, as deepagents does."""
        writes = [*self._task.writes]
        self._task.writes.clear()
        self._task.writes.extend(write for write in writes if write[0] not in self._loop.specs)
        return [write for write in writes if write[0] in self._loop.specs]

    def give_writes(self, writes: list[tuple[str, Any]]) -> None:
        self._task.writes.extend(writes)

    def require_checkpoint_future(self) -> None:
        """It is absent until the run has saved, so only a new run can tell that it was renamed."""
        self._loop._put_checkpoint_fut.done()  # noqa: SLF001

    def checkpoint_saved(self) -> Wait | None:
        """Return how to wait until LangGraph has saved the task's checkpoint, unless it has."""
        saving = getattr(self._loop, "_put_checkpoint_fut", None)
        if saving is None or (saving.done() and not saving.cancelled() and not saving.exception()):
            return None
        return Wait(partial(_wait_for, saving), lambda: _as_job(saving).awaited())


def _is_among(names: Any, name: str) -> bool:
    return name != START and (names == "*" or name in names)


def _as_job(saving: Future[Any] | asyncio.Future[Any]) -> Job[None]:
    job: Job[None] = Job()
    job.begin()

    def tell(_: object) -> None:
        job.end(None, asyncio.CancelledError() if saving.cancelled() else saving.exception())

    if isinstance(saving, Future):
        saving.add_done_callback(tell)
    else:
        saving.get_loop().call_soon_threadsafe(saving.add_done_callback, tell)
    return job


def _wait_for(saving: Future[Any] | asyncio.Future[Any]) -> None:
    if not isinstance(saving, Future) and asyncio._get_running_loop() is saving.get_loop():  # noqa: SLF001
        raise UsageError(
            "A tool was called with invoke() on the event loop, where the guard cannot wait for "
            "its checkpoint to be saved. Call it with `await tool.ainvoke(...)`."
        )
    _as_job(saving).wait()
