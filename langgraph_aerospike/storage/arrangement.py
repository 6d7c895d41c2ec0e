"""Where a commit's items go: to the end of the log, into a log written anew, or into pages.

A map with a shelf stays whole in its record for as long as what is left of its items fits there,
so that a process which is new to it needs one request.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from langgraph_aerospike.storage.changes import Changes
from langgraph_aerospike.storage.records import shelf
from langgraph_aerospike.storage.records.encryption import Cipher
from langgraph_aerospike.storage.records.format import encode
from langgraph_aerospike.storage.records.log import LogEnd
from langgraph_aerospike.storage.records.tree import Fold
from langgraph_aerospike.storage.schema import Schema

_SHELF_OF_A_WHOLE_MAP = 128 * 1024
# The server rewrites the whole record at each commit, and pages must be read anyway.
_SHELF_BESIDE_PAGES = 48 * 1024
# A log that is written anew must leave room, or the next commit would do that again.
_MOST_KEPT = 0.75


class Arrangement(Struct):
    """The bins that change, and any new pages."""

    bins: dict[str, Any]
    append: dict[str, bytes] = {}
    fold: Fold | None = None


def arrange(changes: Changes, cipher: Cipher, schema: Schema) -> Arrangement:
    """This also makes `changes.view` the map as it will be stored."""
    base, after = changes.base, changes.view
    if changes.replaces_all:
        after.tree.root, after.tree.log = (), changes.items
    goes_on = not changes.replaces_all and base.tree.parts.cipher.data_key == cipher.data_key
    if not schema.shelved:
        return _logged(changes, cipher, schema, goes_on=goes_on) or _folded(changes, cipher)
    if not goes_on:
        after.read_shelf()
    before, items = (base.tickets, changes.items) if goes_on else ({}, after.tree.log)
    room = _SHELF_BESIDE_PAGES if after.tree.root else _SHELF_OF_A_WHOLE_MAP
    found = None
    if stocked := shelf.restocked(before, items, schema.shelved, cipher, room):
        after.tickets, bins = stocked
        if found := _logged(changes, cipher, schema, goes_on=goes_on):
            found.bins |= bins
    found = found or _folded(changes, cipher)
    used = shelf.ALL_BINS if base.is_damaged else shelf.bins_of(base.tickets.values())
    found.bins |= dict.fromkeys({*used}.difference(shelf.bins_of(after.tickets.values())))
    return found


def _logged(
    changes: Changes, cipher: Cipher, schema: Schema, *, goes_on: bool
) -> Arrangement | None:
    """Return `None` if the log has to be folded."""
    after, end = changes.view, changes.base.log_end
    purges = changes.folds and not changes.replaces_all
    if goes_on and end and not purges:
        items = _with_tickets(changes.items, after.tickets)
        if appended := end.append(items, cipher, schema.least_log):
            segment, after.log_end = appended
            after.header.log_entries += len(items)
            after.header.checksum = after.log_end.checksum
            return Arrangement({}, {"log": segment} if segment else {})
    is_full = goes_on and end is not None and not purges
    if schema.shelved and not after.tree.root:
        # With no pages, there is nothing for a removed item to hide.
        after.tree.log = {key: item for key, item in after.tree.log.items() if item}
        written = _written_anew(changes, cipher, schema.least_log)
        kept = after.log_end.content_size if after.log_end else 0
        return None if is_full and end and kept > _MOST_KEPT * end.content_size else written
    return None if purges or is_full else _written_anew(changes, cipher, schema.least_log)


def _folded(changes: Changes, cipher: Cipher) -> Arrangement:
    after, tree = changes.view, changes.view.tree
    after.read_shelf()
    fold = Fold(tree.parts, tree.root, tree.log)
    tree.root, tree.log, after.tickets = fold.root, {}, {}
    written = _written_anew(changes, cipher, 0)
    assert written is not None
    return Arrangement(written.bins, fold=fold)


def _written_anew(changes: Changes, cipher: Cipher, least_log: int) -> Arrangement | None:
    after, tree = changes.view, changes.view.tree
    root = cipher.seal(encode(tree.root), b"root") if tree.root else b""
    items = _with_tickets(tree.log, after.tickets)
    if (written := LogEnd.after_root(root).append(items, cipher, least_log)) is None:
        return None
    log, after.log_end = written
    after.header.log_entries, after.header.checksum = len(items), after.log_end.checksum
    return Arrangement({"root": root or None, "log": log or None})


def _with_tickets(items: dict[bytes, bytes], tickets: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    return {key: tickets.get(key, item) for key, item in items.items()} if tickets else items
