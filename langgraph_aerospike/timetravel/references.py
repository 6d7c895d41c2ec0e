"""The ways to name a checkpoint."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from langchain_core.runnables import RunnableConfig

from langgraph_aerospike import arguments
from langgraph_aerospike.checkpoints import Outline, ThreadQuery, Threads
from langgraph_aerospike.errors import NotFoundError, UsageError
from langgraph_aerospike.timetravel.tree import ThreadTree

_CANDIDATES_SHOWN = 10


class HasConfig(Protocol):
    """A `StateSnapshot`, a log entry, a branch, or the like."""

    @property
    def config(self) -> RunnableConfig: ...


Ref = arguments.Id | RunnableConfig | HasConfig
"""`thread`, `thread@step`, `thread@short-id`, a config, or anything that has one."""


_Match = tuple[ThreadTree, Outline]


def resolve(threads: Threads, ref: Ref) -> _Match:
    given: Any = getattr(ref, "config", ref)
    if isinstance(given, Mapping):
        at = arguments.address(given)  # type: ignore[arg-type]
        tree = ThreadTree(threads[at.thread_id])
        wanted = at.checkpoint_id
        if exact := tree.get(at.namespace, wanted) if wanted else tree.head(at.namespace):
            return tree, exact
        found = [c for c in tree.within(at.namespace) if c.id.endswith(wanted)]
        name = f"{at.thread_id}@{at.checkpoint_id or 'head'}"
        name += f" in namespace {at.namespace}" if at.namespace else ""
        return _only(threads, name, [(tree, c) for c in found], tree)
    text = arguments.required_id("A reference", given)
    # A thread id may hold an @, so both readings are tried.
    whole = ThreadTree(threads[text])
    thread_id, _, selector = text.rpartition("@")
    matches = [(whole, c) for c in whole.matching("head")]
    if not thread_id:
        return _only(threads, text, matches, whole)
    tree = ThreadTree(threads[thread_id])
    matches += [(tree, c) for c in tree.matching(selector or "head")]
    return _only(threads, text, matches, tree)


def _only(threads: Threads, name: str, matches: list[_Match], tree: ThreadTree) -> _Match:
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UsageError(f"{name!r} is ambiguous. Use one of:{_listed(matches)}")
    if tree.checkpoints:
        newest = [(tree, checkpoint) for checkpoint in tree.checkpoints]
        raise NotFoundError(f"There is no checkpoint {name!r}. The thread has:{_listed(newest)}")
    recent = [info.thread_id for info in threads.find(ThreadQuery(), _CANDIDATES_SHOWN)]
    others = (
        f"The latest threads are:{_lines(map(repr, recent))}" if recent else "No thread is stored."
    )
    names = " or ".join(map(repr, dict.fromkeys([name.removesuffix("@head"), tree.id])))
    raise NotFoundError(f"There is no thread {names}. {others}")


def _listed(matches: list[_Match]) -> str:
    shown = [
        f"{tree.ref(c)}  step {c.metadata.get('step')}  {c.time[:19]}  {c.namespace}".rstrip()
        for tree, c in matches[:_CANDIDATES_SHOWN]
    ]
    rest = len(matches) - len(shown)
    return _lines([*shown, f"and {rest} more"] if rest else shown)


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)
