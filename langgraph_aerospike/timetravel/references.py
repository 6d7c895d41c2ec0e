"""A thread's tree of checkpoints, and the ways to name one of them."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

from langchain_core.runnables import RunnableConfig

from langgraph_aerospike import arguments
from langgraph_aerospike.checkpoints.model import Outline, config_of
from langgraph_aerospike.errors import NotFoundError, UsageError
from langgraph_aerospike.saver import AerospikeSaver, repository_of

SHORT_ID = 12
_SHORTEST_ID = 4
_WHOLE_ID = 36
_TIME_IN_ID = 12
_FIRST_PAGE = 4
_LARGEST_PAGE = 256
_CANDIDATES_SHOWN = 10


class HasConfig(Protocol):
    """A `StateSnapshot`, a log entry, a branch, or the like."""

    @property
    def config(self) -> RunnableConfig: ...


Ref = arguments.Id | RunnableConfig | HasConfig
"""`thread`, `thread@step`, `thread@short-id`, a config, or anything that has one."""


class ThreadTree:
    """The checkpoints of one thread, without their states. They are read as they are needed."""

    def __init__(self, saver: AerospikeSaver, thread_id: str) -> None:
        self.id = thread_id
        self.reader = repository_of(saver).reader(thread_id)
        self._by_id: dict[tuple[str, str], Outline | None] = {}
        self._continued: set[tuple[str, str]] = set()
        self._page_size = _FIRST_PAGE

    def within(self, namespace: str, before: str = "") -> Iterator[Outline]:
        """Yield a namespace's checkpoints, newest first."""
        while page := [c for c in self._page(namespace, before) if c.id != before]:
            yield from page
            before = page[-1].id

    def head(self, namespace: str = "") -> Outline | None:
        return next(self.within(namespace), None)

    @cached_property
    def in_subgraphs(self) -> list[Outline]:
        return self._noted(self.reader.subgraphs())

    @cached_property
    def checkpoints(self) -> list[Outline]:
        """All of them: the root namespace first, each namespace newest first."""
        return self._noted(self.reader.page("", "", None)) + self.in_subgraphs

    def get(self, namespace: str, checkpoint_id: str) -> Outline | None:
        if checkpoint_id and (namespace, checkpoint_id) not in self._by_id:
            self._page(namespace, checkpoint_id)
        return self._by_id.setdefault((namespace, checkpoint_id), None)

    def parent(self, checkpoint: Outline) -> Outline | None:
        return self.get(checkpoint.namespace, checkpoint.parent)

    def is_continued(self, checkpoint: Outline) -> bool:
        """Whether a run went on from a checkpoint."""
        # Ids start with the time, so each shorter prefix looks further ahead.
        for shared in range(_TIME_IN_ID, -1, -1):
            if (checkpoint.namespace, checkpoint.id) in self._continued:
                break
            self._noted(self.reader.newer(checkpoint, shared))
        return (checkpoint.namespace, checkpoint.id) in self._continued

    def called_from(self, checkpoint: Outline) -> tuple[str, ...]:
        """Name the last checkpoint of each subgraph that a checkpoint's step called."""
        return tuple(map(self.ref, self.calls_at(checkpoint)))

    def calls_at(self, checkpoint: Outline) -> Iterable[Outline]:
        return self._calls.get(checkpoint.id, {}).values()

    def calls_before(self, tip: Outline) -> list[Outline]:
        """Return the subgraphs' checkpoints that the steps on the way to `tip` made."""
        if not self.in_subgraphs:
            return []
        lineage = [*self.lineage(tip)]
        ended_by = {old.id: new.id for new, old in pairwise(lineage) if _ends_step(new, old)}
        stored = sorted(c.id for c in self.checkpoints if c.namespace == tip.namespace)
        on_branch, is_stored = {c.id for c in lineage}, set(stored)

        def is_on_the_way(call: Outline) -> bool:
            caller = (call.metadata.get("parents") or {}).get(tip.namespace)
            if caller in is_stored:
                return call.id < ended_by.get(caller, "")
            # After a prune, or with durability="exit", the next checkpoint stands for its step.
            after = bisect(stored, call.id)
            return not on_branch.isdisjoint(stored[after : after + 1])

        inside = tip.namespace and tip.namespace + "|"
        return [c for c in self.in_subgraphs if c.namespace.startswith(inside) and is_on_the_way(c)]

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
        if found := self.head() if selector == "head" else self._with_whole_id(selector):
            return [found]
        # Any branch may have that step, and any id that ending.
        return [
            c
            for c in self.checkpoints
            if selector == c.id
            or (len(selector) >= _SHORTEST_ID and c.id.endswith(selector))
            or (not c.namespace and selector == str(c.metadata.get("step")))
        ]

    def _with_whole_id(self, selector: str) -> Outline | None:
        return self.get("", selector) if len(selector) == _WHOLE_ID else None

    @cached_property
    def _calls(self) -> dict[str, dict[str, Outline]]:
        calls: dict[str, dict[str, Outline]] = {}
        for checkpoint in self.in_subgraphs:
            if callers := checkpoint.metadata.get("parents"):
                tips = calls.setdefault(callers[max(callers, key=len)], {})
                tips.setdefault(checkpoint.namespace, checkpoint)
        return calls

    def _page(self, namespace: str, start: str) -> list[Outline]:
        page = self.reader.page(namespace, start, self._page_size)
        self._page_size = min(2 * self._page_size, _LARGEST_PAGE)
        return self._noted(page)

    def _noted(self, found: list[Outline]) -> list[Outline]:
        for checkpoint in found:
            self._by_id[checkpoint.namespace, checkpoint.id] = checkpoint
            if checkpoint.metadata.get("source") in ("loop", "input"):
                self._continued.add((checkpoint.namespace, checkpoint.parent))
        return found


def _ends_step(checkpoint: Outline, parent: Outline) -> bool:
    """Whether the parent's step led here. A copy hangs under its original's parent, a step on."""
    source, step = checkpoint.metadata.get("source"), checkpoint.metadata.get("step")
    if source == "fork":
        return bool(step != parent.metadata.get("step", 0) + 1)
    return source != "update"


Place = tuple[ThreadTree, Outline]


def resolve(saver: AerospikeSaver, ref: Ref) -> Place:
    given: Any = getattr(ref, "config", ref)
    if isinstance(given, Mapping):
        at = arguments.address(given)  # type: ignore[arg-type]
        thread = ThreadTree(saver, at.thread_id)
        wanted = at.checkpoint_id
        if exact := thread.get(at.namespace, wanted) if wanted else thread.head(at.namespace):
            return thread, exact
        found = [c for c in thread.within(at.namespace) if c.id.endswith(wanted)]
        name = f"{at.thread_id}@{at.checkpoint_id or 'head'}"
        name += f" in namespace {at.namespace}" if at.namespace else ""
        return _only(saver, name, [(thread, c) for c in found], thread)
    text = arguments.required_id("A reference", given)
    # A thread id may hold an @, so both readings are tried.
    whole = ThreadTree(saver, text)
    thread_id, _, selector = text.rpartition("@")
    places = [(whole, c) for c in whole.matching("head")]
    if not thread_id:
        return _only(saver, text, places, whole)
    thread = ThreadTree(saver, thread_id)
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
    names = " or ".join(map(repr, dict.fromkeys([name.removesuffix("@head"), thread.id])))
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
