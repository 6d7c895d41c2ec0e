"""Pinning, renaming, exporting, redacting and deleting."""

import asyncio
import re
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from langgraph.store.base import BaseStore
from starlette.responses import Response

from langgraph_aerospike.errors import UnreadableError, UsageError
from langgraph_aerospike.presentation import counted
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.store import AerospikeStore
from langgraph_aerospike.timetravel import Phrase, Rebase
from langgraph_aerospike.viewer.actions import events
from langgraph_aerospike.viewer.display import approvals
from langgraph_aerospike.viewer.links import Fields, url
from langgraph_aerospike.viewer.pages import memories, mentions, values
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site


def dialog(name: str) -> Callable[[Site, Fields], Response]:
    def page(site: Site, query: Fields) -> Response:
        info = site.existing(query.required("id"))
        return render(site, f"dialogs/{name}.html", query=query, info=info)

    return page


async def pin(site: Site, query: Fields, form: Fields) -> Response:
    thread_id, pins = query.required("id"), form["pinned"] != "no"
    await (site.saver.apin if pins else site.saver.aunpin)(thread_id)
    return events.done("Pinned. It will not expire." if pins else "Unpinned.")


async def rename(site: Site, query: Fields, form: Fields) -> Response:
    thread_id, title = query.required("id"), form["title"].strip()
    await asyncio.to_thread(site.existing, thread_id)
    await asyncio.to_thread(site.histories.retitle, thread_id, title or None)
    return events.done("Renamed." if title else "The title is removed.")


async def export(site: Site, query: Fields, form: Fields) -> Response:
    thread_id = query.required("id")
    name = re.sub(r"[^A-Za-z0-9-]+", "_", thread_id)[:80]
    return values.attachment(f"{name}.db", await asyncio.to_thread(_exported, site, thread_id))


def _exported(site: Site, thread_id: str) -> bytes:
    site.existing(thread_id)
    with TemporaryDirectory() as folder:
        file = Path(folder, "export.db")
        with AerospikeSaver.from_conn_string(f"embedded:///{quote(str(file))}") as target:
            report = site.saver.export_threads(target, [thread_id])
        if problems := report.problems.get(thread_id):
            raise UnreadableError(f"The export would not be whole: {' '.join(problems)}")
        return file.read_bytes()


async def redact(site: Site, query: Fields, form: Fields) -> Response:
    """The text travels only in the body, and is first shown where it would be replaced."""
    thread_id, text, replacement = query.required("id"), form["text"].strip(), form["replacement"]
    seen = sha256(ascii((thread_id, text, replacement)).encode()).hexdigest()
    is_preview = not (form["then"] == "redact" and form["seen"] == seen)
    done = await asyncio.to_thread(
        site.histories.redact, thread_id, text, replacement, dry_run=is_preview
    )
    forks = [f"Its forks have their own copies: {', '.join(done.forks)}."] if done.forks else []
    if not is_preview:
        return events.done(" ".join([f"Redacted {counted(done, 'place')}.", *forks]))
    if not done:
        return events.preview(
            "The text is not in this thread. It must match exactly, also in case.", ""
        )
    uses = await asyncio.to_thread(_uses_of, site, thread_id, Phrase(text))
    lines = [f"{counted(done, 'place')} would change.", *forks, *uses, "", *done.places]
    return events.preview("\n".join(lines), seen)


def _uses_of(site: Site, thread_id: str, phrase: Phrase) -> list[str]:
    info = site.existing(thread_id)
    found = mentions.every(site.history(thread_id), phrase) if info.checkpoints else []
    is_asked = phrase.is_in([question for _, question in approvals.open_questions(info)])
    warning = "The open question has it too. If that is approved, its call gets the replacement."
    return [warning] * is_asked + [f"Step {one.step.step}: {one.passage}" for one in found]


def delete_dialog(site: Site, query: Fields) -> Response:
    thread_id = query.required("id")
    try:
        info, is_locked = site.existing(thread_id), site.histories.is_locked(thread_id)
    except UnreadableError:
        # A thread that cannot be read can still be deleted.
        info, is_locked = None, False
    is_unpromoted = info and info.fork_state in ("held", "ready")
    warnings = {
        "is_locked": is_locked,
        "has_allowed": is_unpromoted and Rebase.has_allowed(site.histories, thread_id),
    }
    return render(site, "dialogs/delete.html", query=query, info=info, **warnings)


async def delete(site: Site, query: Fields, form: Fields) -> Response:
    await site.saver.adelete_thread(query.required("id"))
    return events.done("The thread is deleted.", url(""))


def forget_dialog(site: Site, query: Fields) -> Response:
    if not query["all"]:
        return render(
            site, "dialogs/forget.html", query=query, memory=memories.memory_in(site, query)
        )
    counts = _with_namespaces(memories.store_of(site)).count_memories(memories.namespace_in(query))
    return render(site, "dialogs/forget.html", query=query, counts=counts)


async def forget(site: Site, query: Fields, form: Fields) -> Response:
    store, namespace = (
        await asyncio.to_thread(memories.store_of, site),
        memories.namespace_in(query),
    )
    if not query["all"]:
        await asyncio.to_thread(memories.memory_in, site, query)
        await store.adelete(namespace, query["key"])
        return events.done("The memory is deleted.")
    count = await _with_namespaces(store).adelete_namespace(namespace)
    above = url("memories", namespace=".".join(namespace[:-1]))
    return events.done(f"Memories deleted: {count:,}.", above)


def _with_namespaces(store: BaseStore) -> AerospikeStore:
    if not isinstance(store, AerospikeStore):
        raise UsageError("Only an AerospikeStore can delete a namespace. Delete each memory.")
    return store
