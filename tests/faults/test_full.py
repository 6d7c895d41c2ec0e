"""A namespace that is really full."""

import time
from itertools import count

import pytest

from langgraph_aerospike import ConflictError, RefusedError
from tests.support.graphs import noise, on, put, values_of

pytestmark = pytest.mark.slow_fault


def fill(saver):
    """Return the ids of the threads that fit, and the refusal of the next."""
    numbers = count()
    while True:
        number = next(numbers)
        try:
            put(saver, on(number), {"v": noise(2_000_000, number)}, user_id=f"c{number % 4}")
        except RefusedError as error:
            return list(range(number)), str(error)
        # The server looks only now and then whether it is full.
        time.sleep(0.1 if number > 60 else 0)


def test_deleting_makes_room_and_lasts(start, connect):
    # The default cache is as large as this file, and the server reuses no block that it caches.
    (node,) = start(edits={"filesize 4G": "filesize 256M\npost-write-cache 64M"})
    saver = connect(node.url)
    in_flight = put(saver, on("running"))
    stored, refusal = fill(saver)
    assert ("delete threads" in refusal, "prune" in refusal) == (True, False)
    operator = connect(node.url)
    operator.delete_thread("running")
    assert operator.prune([0], strategy="delete").threads == ["0"]
    for user in ("c0", "c1", "c2"):
        assert operator.delete_threads(filter={"user_id": user}).records > 0
    kept = {str(number) for number in stored if number % 4 == 3}
    assert {thread.thread_id for thread in operator.threads()} == kept
    # Closing waits until the tombstones are written.
    operator.close()
    with pytest.raises(ConflictError):
        put(saver, in_flight)
    put(saver, on("new"), {"v": noise(100_000)})
    node.stop()
    node.start()
    reader = connect(node.url)
    assert {thread.thread_id for thread in reader.threads()} == {*kept, "new"}
    assert values_of(reader.get_tuple(on(3))) == {"v": noise(2_000_000, 3)}
