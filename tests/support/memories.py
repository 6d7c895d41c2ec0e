"""A position for stores to store in, a toy embedding model, and what must hold of the records."""

from hashlib import sha256

from langchain_core.embeddings import Embeddings

from langgraph_aerospike import AerospikeStore
from langgraph_aerospike.memory import directory, items
from langgraph_aerospike.memory.memories import PREFIX_SUFFIX
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.records import shelf
from langgraph_aerospike.storage.records.format import NEVER
from langgraph_aerospike.storage.records.keys import to_text
from langgraph_aerospike.storage.usage import PartsInUse
from tests.support.backend import KEY, OTHER_KEY, Backend

NS = ("users", "c100")


class Words(Embeddings):
    """Counts words, each in a dimension of its hash, so that texts that share words are close."""

    def __init__(self, dims=64):
        self.dims = dims
        self.documents, self.queries = [], []

    def vector(self, text):
        vector = [0.0] * self.dims
        for word in text.split():
            vector[int.from_bytes(sha256(word.encode()).digest()[:4]) % self.dims] += 1
        return vector

    def embed_documents(self, texts):
        self.documents += texts
        return [self.vector(text) for text in texts]

    def embed_query(self, text):
        self.queries.append(text)
        return self.vector(text)


def word_index(dims=64, fields=("text",)):
    return {"dims": dims, "embed": Words(dims), "fields": list(fields)}


INDEX = word_index()
"""For the command's --index."""


def keys(found):
    return [item.key for item in found]


def everything(store, **options):
    found = store.search((), limit=10**6, refresh_ttl=False, **options)
    return {(item.namespace, item.key): item.value for item in found}


def fill(source, count=3):
    source.put(NS, "tea", {"text": "likes tea"})
    source.put((*NS, "pets"), "dog", {"text": "has a dog"})
    for n in range(count - 2):
        source.put(("bulk",), str(n), {"text": f"w{n}", "n": n})


def assert_same(store, source):
    def dated(found):
        times = ((i.created_at, i.updated_at) for i in found)
        return [
            (i.namespace, i.key, i.value, *[t.replace(tzinfo=None) for t in next(times)])
            for i in found
        ]

    assert sorted(dated(store.search((), limit=999))) == sorted(dated(source.search((), limit=999)))


class MemoryBackend(Backend):
    def __init__(self, url, prefix, **defaults):
        super().__init__(url, prefix + PREFIX_SUFFIX, **defaults)
        self.store_prefix = prefix

    def open(self, **options):
        """Return a store with empty caches, as in a new process."""
        defaults = {"prefix": self.store_prefix, "index": word_index(), **self.defaults}
        store = AerospikeStore.from_conn_string(self.url, **{**defaults, **options})
        self._savers.append(store)
        return store


def check_memories(backend):
    database = Database(backend.engine, backend.prefix, 0, items.SCHEMA, [None, KEY, OTHER_KEY])
    lives = {r.key: r.ttl % 2**32 for r in backend.engine.scan(backend.layout.parts, ["format"])}
    problems = database.problems()
    for listed in database.everything(problems):
        if listed.header.incarnation:
            database.read(listed.key, lambda namespace: _check(backend, namespace, lives))
    problems.raise_any("Checked")


def _check(backend, namespace, lives):
    record = backend.engine.read(backend.layout.maps, namespace.key)
    if record is None:
        # It has expired just now.
        return
    in_use = PartsInUse(items.SCHEMA.references)
    in_use.add(namespace)
    for name in in_use.names:
        assert namespace.tree.parts.key(name) in lives, "a part that is in use is missing"
        assert lives[namespace.tree.parts.key(name)] >= record.ttl % 2**32, (
            "a part expires too soon"
        )
    on_shelf = record.bins.keys() & shelf.ALL_BINS
    assert on_shelf == set(shelf.bins_of(namespace.tickets.values()))
    labels = items.labels_of(to_text(namespace.header.name))
    assert [tag for tag in namespace.header.tags if tag >= 0] == directory.tags_of(labels)

    stored = {}
    for some, found in namespace.spans(b"", b"\xff"):
        stored.update(zip(some, namespace.whole(found), strict=True))
    entries = [items.ENTRY.decode(v) for k, v in stored.items() if k.startswith(items.ENTRIES)]
    expected = []
    for entry in entries:
        position = items.position_of(entry)
        assert stored[items.pointer_key(entry.key)][1:] == position
        expected += [items.ENTRIES + position, items.pointer_key(entry.key)]
        expected += items.vector_keys(position, entry.vectors)
        expected += [items.expiry_key(entry.expires, position)] * (entry.expires != NEVER)
    assert sorted(stored) == sorted(expected)
    totals = items.totals_of(namespace.header)
    assert totals.count == len(entries)
    assert totals.vectors == sum(entry.vectors for entry in entries)
    assert totals.expiring == sum(entry.expires != NEVER for entry in entries)
    assert totals.large == sum(bool(e.value.chunks) or len(e.key) > 8192 for e in entries)
    if entries:
        assert totals.last_expiry == max(entry.expires for entry in entries)
        assert totals.newest >= max(entry.updated for entry in entries)
