"""A thread's tree of checkpoints, and the ways to name one of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

from langchain_core.runnables import RunnableConfig

from langgraph_aerospike import arguments
from langgraph_aerospike.checkpoints.model import Outline, config_of
from langgraph_aerospike.errors import NotFoundError, UsageError
from langgraph_aerospike.saver import AerospikeSaver, repository_of

SHORT_ID = 12
_SHORTEST_ID = 4
_CANDIDATES_SHOWN = 10


class HasConfig(Protocol):
    """A `StateSnapshot`, a log entry, a branch, or the like."""

    @property
    def config(self) -> RunnableConfig: ...


Ref = arguments.Id | RunnableConfig | HasConfig
"""`thread`, `thread@step`, `thread@short-id`, a config, or anything that has one."""


class ThreadTree:
    """The checkpoints of one thread, without their states."""

    def __init__(self, saver: AerospikeSaver, thread_id: str) -> None:
        self.id = thread_id
        self.checkpoints = repository_of(saver).outline(thread_id) if thread_id else []
        self._by_id = {(c.namespace, c.id): c for c in self.checkpoints}
        self._children = Counter((c.namespace, c.parent) for c in self.checkpoints)

    def within(self, namespace: str) -> list[Outline]:
        """Return a namespace's checkpoints, newest first."""
        return [c for c in self.checkpoints if c.namespace == namespace]

    def get(self, namespace: str, checkpoint_id: str) -> Outline | None:
        return self._by_id.get((namespace, checkpoint_id))

    def parent(self, checkpoint: Outline) -> Outline | None:
        return self.get(checkpoint.namespace, checkpoint.parent)

    def children(self, checkpoint: Outline) -> int:
        return self._children[checkpoint.namespace, checkpoint.id]

    def lineage(self, checkpoint: Outline | None) -> Iterator[Outline]:
        """Yield a checkpoint and its ancestors, as far as they are stored."""
        seen = set()
        while checkpoint and checkpoint.id not in seen:
            seen.add(checkpoint.id)
            yield checkpoint
            checkpoint = self.parent(checkpoint)

    def ref(self, checkpoint: Outline) -> str:
        return f"{self.id}@{checkpoint.id[-SHORT_ID:]}"

    def config(self, checkpoint: Outline) -> RunnableConfig:
        config = config_of(self.id, checkpoint.namespace, checkpoint.id)
        if checkpoint.namespace:
            # Without the map, a root graph drops the namespace and the id, and nothing forks.
            callers = checkpoint.metadata.get("parents") or {}
            config["configurable"]["checkpoint_map"] = {
                **callers,
                checkpoint.namespace: checkpoint.id,
            }
        return config

    def matching(self, selector: str) -> list[Outline]:
        if selector == "head":
            return self.within("")[:1]
        return [
            c
            for c in self.checkpoints
            if selector == c.id
            or (len(selector) >= _SHORTEST_ID and c.id.endswith(selector))
            or (not c.namespace and selector == str(c.metadata.get("step")))
        ]


Place = tuple[ThreadTree, Outline]


def resolve(saver: AerospikeSaver, ref: Ref) -> Place:
    given: Any = getattr(ref, "config", ref)
    if isinstance(given, Mapping):
        at = arguments.address(given)  # type: ignore[arg-type]
        thread = ThreadTree(saver, at.thread_id)
        found = thread.within(at.namespace)
        if exact := thread.get(at.namespace, at.checkpoint_id):
            return thread, exact
        found = (
            [c for c in found if c.id.endswith(at.checkpoint_id)] if at.checkpoint_id else found[:1]
        )
        name = f"{at.thread_id}@{at.checkpoint_id or 'head'}"
        name += f" in namespace {at.namespace}" if at.namespace else ""
        return _only(saver, name, [(thread, c) for c in found], thread)
    text = arguments.required_id("A reference", given)
    # A thread id may hold an @, so both readings are tried.
    whole = ThreadTree(saver, text)
    thread_id, _, selector = text.rpartition("@")
    thread = ThreadTree(saver, thread_id)
    places = [(whole, c) for c in whole.matching("head")]
    places += [(thread, c) for c in thread.matching(selector or "head")]
    return _only(saver, text, places, thread)


def _only(saver: AerospikeSaver, name: str, places: list[Place], thread: ThreadTree) -> Place:
    if len(places) == 1:
        return places[0]
    if places:
        raise UsageError(f"{name!r} is ambiguous. Use one of:{_listed(places)}")
    if thread.checkpoints:
        newest = [(thread, checkpoint) for checkpoint in thread.checkpoints]
        raise NotFoundError(f"There is no checkpoint {name!r}. The thread has:{_listed(newest)}")
    recent = [info.thread_id for info in saver.threads(limit=_CANDIDATES_SHOWN)]
    others = (
        f"The latest threads are:{_lines(map(repr, recent))}" if recent else "No thread is stored."
    )
    names = " or ".join(map(repr, dict.fromkeys([name.removesuffix("@head"), thread.id or name])))
    raise NotFoundError(f"There is no thread {names}. {others}")


def _listed(places: list[Place]) -> str:
    shown = [
        f"{thread.ref(c)}  step {c.metadata.get('step')}  {c.time[:19]}  {c.namespace}".rstrip()
        for thread, c in places[:_CANDIDATES_SHOWN]
    ]
    rest = len(places) - len(shown)
    return _lines([*shown, f"and {rest} more"] if rest else shown)


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)
