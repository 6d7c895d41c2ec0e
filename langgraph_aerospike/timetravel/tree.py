"""A thread's tree of checkpoints."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, pairwise

from langchain_core.runnables import RunnableConfig

from langgraph_aerospike.checkpoints import Outline, Thread, config_of, made_at

SHORT_ID = 12
_SHORTEST_ID = 4
_WHOLE_ID = 36
_TIME_IN_ID = 12
_NEARBY_ITEMS = 24
_FIRST_PAGE = 4
_LARGEST_PAGE = 256


class ThreadTree:
    """The checkpoints of one thread, without their states. They are read as they are needed."""

    def __init__(self, thread: Thread) -> None:
        self.id = thread.id
        self.reader = thread.reader()
        self._by_id: dict[tuple[str, str], Outline | None] = {}
        self._children: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        """The sources of each checkpoint's children, as far as they have been read."""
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
        return self._has_child(checkpoint, {"loop", "input"})

    def has_ended(self, checkpoint: Outline) -> bool:
        """Whether a later state has the writes at a checkpoint, on any branch."""
        return self._has_child(checkpoint, {"loop", "update"})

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

    def has_stateful_subgraph(self) -> bool:
        """Whether it called one with `checkpointer=True`, whose namespace names no task."""
        return any(":" not in call.namespace for call in self.in_subgraphs)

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

    def matching(self, selector: str, namespace: str = "") -> list[Outline]:
        """A step's number is looked for in `namespace`, and an id in all."""
        if found := self.head() if selector == "head" else self._with_whole_id(selector):
            return [found]
        if len(selector) == SHORT_ID:
            # LangGraph's ids end in that many random digits, so the first to fit is the only one.
            every = chain(self.within(""), self.in_subgraphs)
            if found := next((c for c in every if c.id.endswith(selector) and made_at(c.id)), None):
                return [found]
        # Any branch may have that step, and any id that ending.
        return [
            c
            for c in self.checkpoints
            if selector == c.id
            or (len(selector) >= _SHORTEST_ID and c.id.endswith(selector))
            or (c.namespace == namespace and selector == str(c.metadata.get("step")))
        ]

    def _has_child(self, checkpoint: Outline, sources: set[str]) -> bool:
        seen = self._children[checkpoint.namespace, checkpoint.id]
        # Ids start with the time, so each shorter prefix looks further ahead.
        for shared in range(_TIME_IN_ID, -1, -1):
            if seen & sources:
                break
            self._noted(self.reader.newer(checkpoint, shared, _NEARBY_ITEMS if shared else None))
        return bool(seen & sources)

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
            source = checkpoint.metadata.get("source", "")
            self._children[checkpoint.namespace, checkpoint.parent].add(source)
        return found


def _ends_step(checkpoint: Outline, parent: Outline) -> bool:
    """Whether the parent's step led here. A copy hangs under its original's parent, a step on."""
    source, step = checkpoint.metadata.get("source"), checkpoint.metadata.get("step")
    if source == "fork":
        return bool(step != parent.metadata.get("step", 0) + 1)
    return source != "update"
