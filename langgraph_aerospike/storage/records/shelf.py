"""The *shelf*: bins of the map record that each hold one bulky item of the log.

The log has a *ticket* in such an item's place, which names its bin and its hash. So a read can
leave the bulky items on the server, and a commit can replace one without moving the others.
"""

from collections.abc import Iterable, Mapping
from hashlib import sha256

from langgraph_aerospike.engines import Bins
from langgraph_aerospike.storage.records.encryption import Cipher
from langgraph_aerospike.storage.records.parts import MissingPartError

Tickets = Mapping[bytes, bytes]
"""By the key of each item on the shelf."""

TICKET_START = b"\x92\x06"
"""No other item may begin so. It is followed by the bin's number, the size and the hash."""
ALL_BINS = tuple(f"s{number}" for number in range(256))
# A bin and a ticket would cost more than they spare.
_SMALLEST = 256
_NUMBER, _SIZE, _HASH = 2, slice(3, 5), slice(5, None)


def tickets_in(log: Mapping[bytes, bytes]) -> Tickets:
    return {key: item for key, item in log.items() if item.startswith(TICKET_START)}


def bins_of(tickets: Iterable[bytes]) -> list[str]:
    return [ALL_BINS[ticket[_NUMBER]] for ticket in tickets]


def size_of(tickets: Tickets) -> int:
    return sum([int.from_bytes(ticket[_SIZE]) for ticket in tickets.values()])


def taken(tickets: Tickets, bins: Bins, cipher: Cipher) -> dict[bytes, bytes]:
    """Return the items. Like a freed part, one may have been replaced since its ticket was read."""
    found = {}
    for key, ticket in tickets.items():
        sealed = bins.get(ALL_BINS[ticket[_NUMBER]])
        if not isinstance(sealed, bytes) or _hash(sealed) != ticket[_HASH]:
            # Equal items have equal tickets, so only the key tells this miss from another's.
            raise MissingPartError(_hash(key + ticket))
        found[key] = cipher.open(sealed, b"shelf")
    return found


def restocked(
    before: Tickets, items: Mapping[bytes, bytes], prefix: bytes, cipher: Cipher, room: int
) -> tuple[Tickets, dict[str, bytes]] | None:
    """Shelve the bulky items whose keys have the prefix, and take off those that they replace.

    Return all the tickets and the bins to write, or `None` if the shelf cannot hold them.
    """
    tickets = {key: ticket for key, ticket in before.items() if key not in items}
    new = [key for key, item in items.items() if len(item) >= _SMALLEST and key.startswith(prefix)]
    if not new:
        return tickets, {}
    size = size_of(tickets) + sum(len(items[key]) for key in new)
    if size > room or len(tickets) + len(new) > len(ALL_BINS):
        return None
    used, bins = {ticket[_NUMBER] for ticket in tickets.values()}, {}
    for key, number in zip(new, (n for n in range(len(ALL_BINS)) if n not in used), strict=False):
        sealed = bins[ALL_BINS[number]] = cipher.seal(items[key], b"shelf")
        tickets[key] = TICKET_START + bytes([number]) + len(sealed).to_bytes(2) + _hash(sealed)
    return tickets, bins


def _hash(data: bytes) -> bytes:
    return sha256(data).digest()[:12]
