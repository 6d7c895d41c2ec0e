"""Pinning, renaming, exporting and deleting."""

import asyncio
import re
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from langgraph.store.base import BaseStore
from starlette.responses import Response

from langgraph_aerospike.errors import UnreadableError, UsageError
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.store import AerospikeStore
from langgraph_aerospike.viewer.actions import events
from langgraph_aerospike.viewer.links import Fields, url
from langgraph_aerospike.viewer.pages import memories, values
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


async def delete(site: Site, query: Fields, form: Fields) -> Response:
    await site.saver.adelete_thread(query.required("id"))
    return events.done("The thread is deleted.", url(""))


def forget_dialog(site: Site, query: Fields) -> Response:
    if query["all"]:
        _with_namespaces(memories.store_of(site))
    else:
        memories.memory_in(site, query)
    return render(site, "dialogs/forget.html", query=query)


async def forget(site: Site, query: Fields, form: Fields) -> Response:
    store, namespace = memories.store_of(site), memories.namespace_in(query)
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
