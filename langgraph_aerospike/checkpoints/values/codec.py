"""The application's objects to stored values and back, exactly as its serde has them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_aerospike.checkpoints.values import message_cache
from langgraph_aerospike.errors import UnreadableError, UsageError
from langgraph_aerospike.storage import Cache, Snapshot, Value


@dataclass(frozen=True)
class Codec:
    """A serde, with the limit on a value's size and the cache of messages' bytes."""

    serde: SerializerProtocol
    max_value_size: int
    cache: Cache
    counts_in_text: bool = True
    """False for a subclass of the saver whose versions are numbers."""

    def dump(self, value: Any, what: str) -> Value:
        """Serialize a value whole. A transaction cuts it into chunks, if it is large."""
        if type(value) is list:
            kind, data = message_cache.dumps(self.serde, self.cache, value)
        else:
            kind, data = self.serde.dumps_typed(value)
        if len(data) > self.max_value_size:
            raise UsageError(
                f"The value of {what!r} takes {len(data):,} bytes, over the limit of "
                f"{self.max_value_size:,}. Nothing was saved. Keep it outside the state, "
                "or raise max_value_size."
            )
        return Value(kind, data if type(data) is bytes else bytes(data))

    def loader(
        self, snapshot: Snapshot | None, values: Collection[Value]
    ) -> Callable[[Value], Any]:
        """Fetch the chunks of `values` together, and return a function that decodes any one.

        Values that lie in a header, and so have no chunks, need no snapshot.
        """
        chunked = snapshot.load(values) if snapshot and values else {}
        loads = self.serde.loads_typed

        def load(value: Value) -> Any:
            try:
                if not value.chunks:
                    return loads((value.type, value.data))
                return message_cache.loads(self.serde, self.cache, value.type, chunked[value])
            except Exception as error:
                raise UnreadableError(
                    f"a value of type {value.type!r} does not decode ({type(error).__name__}). "
                    "Use the serde, and the encryption key, that wrote it."
                ) from error

        return load

    def load(self, snapshot: Snapshot | None, value: Value) -> Any:
        return self.loader(snapshot, [value])(value)
