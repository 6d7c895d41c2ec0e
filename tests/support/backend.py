"""A place for savers to store in, with a view of the raw records there."""

import threading
from collections import Counter
from contextlib import contextmanager
from itertools import count

from langgraph_aerospike import AerospikeSaver
from langgraph_aerospike.checkpoints import items
from langgraph_aerospike.checkpoints.model import Address, NewWrites
from langgraph_aerospike.engines.opening import open_url
from langgraph_aerospike.engines.protocol import KEEP
from langgraph_aerospike.saver import threads_of
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.records.keys import Layout
from langgraph_aerospike.storage.usage import PartsInUse
from tests.support.keys import KEY, OTHER_KEY
from tests.support.reading import plain_bins

ENGINE_CALLS = (
    "read",
    "read_many",
    "exists_many",
    "swap",
    "overwrite",
    "write_many",
    "remove_many",
    "remove",
    "find",
    "sample",
    "scan",
)


class Backend:
    def __init__(self, url, prefix, **defaults):
        self.defaults = defaults
        """Options for every saver that is opened here."""
        self.url = url
        self.prefix = prefix
        self.layout = Layout(prefix)
        self.engine = open_url(url)
        self._savers = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.reset()
        self.engine.close()

    def open(self, **options):
        """Return a saver with empty caches, as in a new process."""
        saver = AerospikeSaver.from_conn_string(
            self.url, **{"prefix": self.prefix, **self.defaults, **options}
        )
        self._savers.append(saver)
        return saver

    def database(self):
        """Return the storage room's view, with no cache and with every key that tests use."""
        return Database(self.engine, self.prefix, 0, items.SCHEMA, [None, KEY, OTHER_KEY])

    def thread(self, thread_id="t"):
        return self.database().read(thread_id, lambda snapshot: snapshot)

    def names_in_use(self, thread_id):
        in_use = PartsInUse(items.references)
        in_use.add(self.thread(thread_id))
        return in_use.names

    def close_savers(self):
        while self._savers:
            self._savers.pop().close()

    def reset(self):
        self.close_savers()
        for set_name in (self.layout.maps, self.layout.parts):
            self.engine.remove_many(set_name, self.keys(set_name))

    def keys(self, set_name):
        return [
            record.key
            for record in self.engine.scan(
                set_name, ["format", "tip", "epoch", "tags", "run", "new"]
            )
        ]

    def records(self, set_name):
        keys = sorted(self.keys(set_name))
        found = zip(keys, self.engine.read_many(set_name, keys), strict=True)
        return {key: record.bins for key, record in found if record}

    def parts(self):
        """Return the parts, without the blanks that have overwritten those of older formats."""
        records = self.records(self.layout.parts)
        return {key: bins for key, bins in records.items() if bins.keys() != {"format"}}

    def all_records(self):
        return [*self.records(self.layout.maps).values(), *self.parts().values()]

    def stored_bytes(self):
        return sum(map(size_of, self.all_records()))

    def overwrite(self, set_name, key, /, **bins):
        self.engine.write_many(set_name, {key: bins}, KEEP)

    def plain_bytes(self):
        """Return all that is stored, with parts and logs decompressed unless they are encrypted."""
        records = self.records(self.layout.maps) | self.parts()
        values = (value for pair in records.items() for value in plain_bins(*pair).values())
        return b"\n".join(value for value in values if isinstance(value, bytes))


def size_of(bins):
    return 100 + sum(len(value) for value in bins.values() if isinstance(value, bytes))


def engine_of(saver):
    """Return the engine of a saver, or of a store."""
    return saver._opened.database.engine


def intercept(saver, hook):
    """Send each of the saver's engine calls through `hook(name, call, arguments)`."""
    engine = engine_of(saver)
    inside = threading.local()

    def wrap(name, original):
        def wrapper(*arguments, **keywords):
            if getattr(inside, "call", False):
                return original(*arguments, **keywords)

            def call():
                inside.call = True
                try:
                    return original(*arguments, **keywords)
                finally:
                    inside.call = False

            return hook(name, call, arguments)

        return wrapper

    for name in ENGINE_CALLS:
        setattr(engine, name, wrap(name, getattr(engine, name)))


def count_calls(saver):
    """Return a live count of engine calls by name, and of the records that queries return."""
    calls = Counter()

    def hook(name, call, arguments):
        calls[name] += 1
        result = call()
        if name == "find":
            calls["found"] += len(result)
        elif name == "sample":
            calls["found"] += len(result[0])
        return result

    intercept(saver, hook)
    return calls


def before_next(saver, wanted, action):
    """Run `action` once, just before the saver's next engine call of that name."""
    pending = [action]

    def hook(name, call, arguments):
        if name == wanted and pending:
            pending.pop()()
        return call()

    intercept(saver, hook)
    return pending


def lose_answer(saver, wanted, *, arrives=True, meanwhile=lambda: None):
    """Break the connection during the saver's next engine call of that name, as an engine sees it.

    An engine repeats an upload by itself. It reports a swap as failed, also one that landed.
    """
    engine, pending = engine_of(saver), [wanted]
    # A server's engine counts them on its connection.
    counter = getattr(engine, "_connection", engine)

    def hook(name, call, arguments):
        if name != wanted or not pending:
            return call()
        pending.pop()
        if arrives:
            call()
        counter.disruptions += 1
        meanwhile()
        return False if name == "swap" else call()

    intercept(saver, hook)
    return pending


class Crash(BaseException):
    pass


def crash_at(saver, moment):
    """Even moments come before a call, and odd ones after. A dead process makes no more."""
    moments = count()

    def hook(name, call, arguments):
        if next(moments) >= moment:
            raise Crash
        result = call()
        if next(moments) >= moment:
            raise Crash
        return result

    intercept(saver, hook)


@contextmanager
def busy_queue(saver, thread_id="t"):
    """Keep a commit to the thread under way, so that saves queue behind it."""
    reached, go_on = threading.Event(), threading.Event()
    before_next(saver, "swap", lambda: (reached.set(), go_on.wait()))
    save = threads_of(saver)[thread_id].save(
        NewWrites(Address(thread_id, "", "0"), [("a", 0)], "", "")
    )
    reached.wait()
    try:
        yield
    finally:
        go_on.set()
    save.wait()


def forget_threads(saver):
    """Make a saver new to every thread, as a worker is that has served only others."""
    database = saver._opened.database
    for cache in (database.cache, database.watermarks._marks):
        cache.__init__(cache.size)
