"""Making a namespace ready for use."""

from langgraph_aerospike.engines.fitness import require_fit
from langgraph_aerospike.storage.store import Store


def prepare(store: Store, *, needs_expiry: bool) -> None:
    """Create the missing indexes. No graph step uses one, so this does not wait for them."""
    facts = store.engine.describe()
    require_fit(facts, needs_expiry=needs_expiry)
    for index in store.layout.indexes:
        if index.name not in facts.indexes:
            store.engine.create_index(index)


def wait_until_built(store: Store) -> None:
    for index in store.layout.indexes:
        store.engine.find(index, b"-" if index.kind == "bytes" else 0, ["format"])
