"""What must hold of the stored records after any call, and after any crash."""

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike.checkpoints import items, summary
from langgraph_aerospike.checkpoints.items import all_steps, has_open_interrupt
from langgraph_aerospike.checkpoints.progress import journal, status
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.compat import serde_with_hook
from langgraph_aerospike.storage.records import index_values
from langgraph_aerospike.storage.records.cache import Cache
from langgraph_aerospike.storage.records.format import FORMAT, HALF_DELETED, NEVER
from langgraph_aerospike.storage.records.keys import to_text
from langgraph_aerospike.storage.usage import PartsInUse

# It builds no object, and so imports nothing that a test has stored.
PLAIN_DATA = Codec(serde_with_hook(lambda *_: None, pickle_fallback=False), NEVER, Cache(0))
STOCK = Codec(JsonPlusSerializer(), NEVER, Cache(0))


def check_invariants(backend):
    database = backend.database()
    lives = {r.key: r.ttl % 2**32 for r in backend.engine.scan(backend.layout.parts, ["format"])}
    problems = database.problems()
    for listed in database.everything(problems):
        database.read(listed.key, lambda thread: _check_thread(backend, thread, lives))
    problems.raise_any("The check passed")


def _check_thread(backend, thread, lives):
    header = thread.header
    record = backend.engine.read(backend.layout.maps, thread.key)
    if record is None:
        # It has expired just now.
        return
    if not thread.alive:
        assert record.bins.keys() <= {"format", "tip", "tags", "hold", "commits", "deleted", "lock"}
        assert record.bins.get("tags", [HALF_DELETED]) == [HALF_DELETED]
        return
    assert backend.layout.map_key(to_text(header.name)) == thread.key
    if thread.format == FORMAT:
        indexed = index_values.values_of(header, thread.tree.parts.cipher.master)
        assert set(record.bins["tags"]) - {HALF_DELETED} == set(indexed)
        assert record.bins["minute"] == index_values.origin_of(
            header, thread.tree.parts.cipher.master
        )
    elif thread.format == 1:
        assert record.bins["minute"] == header.updated // 60

    in_use = PartsInUse(items.references)
    in_use.add(thread)
    for name in in_use.names:
        assert thread.tree.parts.key(name) in lives, "a part that is in use is missing"
        assert lives[thread.tree.parts.key(name)] >= record.ttl % 2**32, "a part expires too soon"
    assert thread.expires <= header.lease or header.lease == NEVER

    keys = [key for key, _ in thread.scan(b"", b"\xff")]
    assert keys == sorted(set(keys), reverse=True)
    steps = [step for step in all_steps(thread).values() if step.live]
    roots = [step for step in steps if not step.live.namespace]
    assert header.count == len(steps)
    assert header.latest == (roots[0].live.id if roots else b"")
    waits = bool(roots) and has_open_interrupt(roots[0].tasks)
    waits &= header.status not in status.UNDER_WAY and not header.open_steps
    assert waits == status.is_waiting(header) == (status.WAITING in thread.header.tags)
    assert header.open_steps == sum(journal.open_count(step.tasks) for step in roots)
    if roots and thread.format == FORMAT:
        assert status.STATUS_TAGS[header.status] in header.tags
        if not header.run_note:
            assert header.status == status.status_at_head(thread, STOCK)
    _check_tags(thread)


def _check_tags(thread):
    stored = thread.header.metadata
    if stored and stored.type != "msgpack":
        # It is encrypted.
        return
    metadata = summary.ThreadMetadata.of(thread.header, PLAIN_DATA, thread).visible
    expected = {summary.tag_of(*pair) for pair in metadata.items()} - {None}
    found = {tag for tag in thread.header.tags if tag >= 0}
    assert found < expected if summary.NOT_ALL_TAGGED in thread.header.tags else found == expected
