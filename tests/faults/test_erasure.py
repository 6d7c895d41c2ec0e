"""After an erasure no client can read the words, also once restarts have revived records."""

import pytest
import zstandard
from langchain_core.messages import RemoveMessage

from tests.support.backend import Backend
from tests.support.graphs import chat, exchange, on, prose, say, transcript_of
from tests.support.keys import KEY
from tests.support.memories import MemoryBackend
from tests.support.reading import readable_bytes
from tests.support.samples import restore_sample

FILLER = [prose(1500, n) for n in range(6)]


def restart_twice(node):
    for _ in range(2):
        node.stop()
        node.start()


def talk(saver, thread_id):
    """The thread's id, in capitals, is in a page, in chunks, in the log and in the header."""
    words = thread_id.upper()
    say(chat(saver), on(thread_id, user_id=words), words, *FILLER)


def drop_first_exchange(saver, thread_id):
    graph = chat(saver)
    dropped = graph.get_state(on(thread_id)).values["messages"][:2]
    graph.update_state(on(thread_id), {"messages": [RemoveMessage(m.id) for m in dropped]})
    saver.update_thread(thread_id, metadata={"user_id": None})


def remember(store, user):
    for n in range(30):
        store.put(("users", user), str(n), {"text": f"{user.upper()} {prose(600, n)}"})
    store.put(("users", user), "large", {"text": f"{prose(9000)} {user.upper()} {prose(9000, 1)}"})


def test_every_kind_of_erasure_with_and_without_keys(start):
    (node,) = start()
    threads = ["by-id", "by-filter", "pruned", "redacted", "kept-thread"]
    users = ["by-prefix", "one-by-one", "kept-memory"]
    places = []
    for prefix, keys in [("open", [None, KEY]), ("keyed", [KEY])]:
        places += [Backend(node.url, prefix), MemoryBackend(node.url, prefix)]
        saver, store = (place.open(encryption_keys=keys) for place in places[-2:])
        for thread_id in threads:
            talk(saver, thread_id)
        for user in users:
            remember(store, user)
        store.put(("users", "one-by-one"), "stays", {"text": "harmless"})
        before = b"".join(readable_bytes(place, [KEY]) for place in places[-2:])
        assert all(name.upper().encode() in before for name in threads + users)

        saver.delete_thread("by-id")
        saver.delete_threads(filter={"user_id": "BY-FILTER"})
        drop_first_exchange(saver, "pruned")
        saver.prune(["pruned"])
        saver.redact("redacted", "REDACTED", "-")
        store.delete_namespace(("users", "by-prefix"))
        for key in [*map(str, range(30)), "large"]:
            store.delete(("users", "one-by-one"), key)
    parts = [len(place.parts()) for place in places]

    restart_twice(node)
    # The restarts did bring records back, or this test would prove nothing.
    assert all(len(place.parts()) > count for place, count in zip(places, parts, strict=True))
    for pair in (places[:2], places[2:]):
        after = b"".join(readable_bytes(place, [KEY]) for place in pair)
        left = [name for name in threads + users if name.upper().encode() in after]
        assert left == ["kept-thread", "kept-memory"]
        saver = pair[0].open(encryption_keys=[None, KEY])
        assert transcript_of(chat(saver), on("pruned")) == exchange(*FILLER)
    for place in places:
        place.__exit__()


def test_turning_encryption_on(start):
    (node,) = start()
    with Backend(node.url, "p") as place, MemoryBackend(node.url, "p") as memories:
        talk(place.open(encryption_keys=[None, KEY]), "customer")
        remember(memories.open(encryption_keys=[None, KEY]), "customer")
        for each in (place, memories):
            assert b"CUSTOMER" in readable_bytes(each)
            assert each.open(encryption_keys=[KEY, None]).rekey() == 1
        restart_twice(node)
        for each in (place, memories):
            assert b"CUSTOMER" not in readable_bytes(each)
            assert b"CUSTOMER" in readable_bytes(each, [KEY])


def plain_parts(*places):
    found = [bins.get("data", b"") for place in places for bins in place.parts().values()]
    return [data for data in found if data.startswith(zstandard.FRAME_HEADER)]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("how", ["delete", "prune", "rekey", "removed by the older release"])
@pytest.mark.slow_fault
def test_the_plain_parts_of_older_formats(start, version, how):
    (node,) = start()
    prefix = f"format{version}sample"
    with Backend(node.url, prefix) as place, MemoryBackend(node.url, prefix) as memories:
        restore_sample(place, version)
        saver, store = (each.open(encryption_keys=[KEY, None]) for each in (place, memories))
        saver.setup(), store.setup()
        everyone = [thread.thread_id for thread in saver.threads()]
        assert plain_parts(place)
        if how == "removed by the older release":
            keys = list(place.parts())
            for thread_id in everyone:
                place.database().update(thread_id, lambda txn: txn.delete())
            place.engine.remove_many(place.layout.parts, keys)
            # The upgrade step: a restart brings them back, and a sweep overwrites them.
            node.stop()
            node.start()
            assert plain_parts(place)
            saver.sweep()
        elif how == "rekey":
            saver.rekey()
        else:
            saver.prune(everyone, strategy="delete" if how == "delete" else "keep_latest")
            # A thread that had nothing to prune is still as it was.
            saver.prune(["delta"], strategy="delete")
        store.rekey() if how == "rekey" else store.delete_namespace(("users",))
        restart_twice(node)
        assert plain_parts(place, memories) == []
