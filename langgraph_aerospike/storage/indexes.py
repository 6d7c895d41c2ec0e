"""Making a namespace ready for use."""

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.storage.store import Store


def prepare(store: Store, *, needs_expiry: bool) -> None:
    """Create the missing indexes. No graph step uses one, so this does not wait for them."""
    facts = store.engine.describe()
    if needs_expiry and not facts.expires_records:
        raise UsageError(
            "The namespace cannot expire records, because its nsup-period is 0. Set that, for "
            "example to 120, in the server's configuration, or open the saver without ttl."
        )
    for index in store.layout.indexes:
        if index.name not in facts.indexes:
            store.engine.create_index(index)


def wait_until_built(store: Store) -> None:
    for index in store.layout.indexes:
        store.engine.find(index, b"-" if index.kind == "bytes" else 0, ["format"])
