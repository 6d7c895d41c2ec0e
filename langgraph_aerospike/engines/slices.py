"""How many of the namespace's partitions each request of a scan covers.

A slice of partitions is read whole, so it is safe to retry and holds no cursor. The server walks
every record in it, those of other sets too, and is silent until it has much to send. So a slice
that returns nothing can still time out, and its size must follow its time as well as its rows.
Keys are hashes, which makes all partitions alike: one slice tells what the next will cost.
"""

_PARTITIONS = 4096
_MOST_ROWS = 10_000
_SMALL_SLICE = 16
# Pessimistic: it supposes that every record is wanted, and has to be read from a disk.
_SECONDS_A_RECORD = 1e-4


class Slice:
    """The partitions that a scan reads next. At the end, `count` is zero."""

    def __init__(self, records: int, limit: float) -> None:
        """`records` is the namespace's size, and `limit` the seconds that a request may take."""
        self.begin = 0
        # The rest of the limit is for a server that suddenly has other work.
        self._aim = limit / 4
        safe_records = min(_MOST_ROWS, self._aim / _SECONDS_A_RECORD)
        self._resize(_PARTITIONS * safe_records / max(records, 1))

    def advance(self, rows: int, seconds: float) -> None:
        """Go on to the next slice, given what this one took."""
        self.begin += self.count
        growth = self._aim / max(seconds, 1e-6)
        if growth > 0.5:
            # A little over the aim may be the network's delay, which no smaller slice avoids.
            growth = max(growth, 1)
        self._resize(self.count * min(growth, _MOST_ROWS / (rows + 1)))

    def shrink(self) -> None:
        """After a failure. The steps are steep, because a deadline has room for three attempts."""
        self._resize(min(self.count / _SMALL_SLICE, _SMALL_SLICE))

    def _resize(self, count: float) -> None:
        self.count = min(max(1, int(count)), _PARTITIONS - self.begin)
