"""Here `backend`, `embedded` and `server` open stores instead of savers."""

from types import SimpleNamespace

import pytest

from langgraph_aerospike.memory import model
from langgraph_aerospike.memory.memories import PREFIX_SUFFIX
from tests.support import command
from tests.support.admin import Admin
from tests.support.memories import MemoryBackend, check_memories


def checked_backend(request, url, prefix):
    with MemoryBackend(url, prefix) as backend:
        yield backend
        backend.close_savers()
        if not request.node.get_closest_marker("leaves_damage"):
            check_memories(backend)


@pytest.fixture(scope="session")
def memory_server_url(server_url, prefix):
    yield server_url
    Admin(server_url).drop(prefix + PREFIX_SUFFIX)


@pytest.fixture
def server(request, memory_server_url, prefix):
    yield from checked_backend(request, memory_server_url, prefix)


@pytest.fixture
def embedded(request, tmp_path, prefix):
    yield from checked_backend(request, f"embedded:///{tmp_path}/memories.db", prefix)


@pytest.fixture
def store(backend):
    return backend.open()


@pytest.fixture
def wait(monkeypatch):
    """Return a function that moves the stores' clock on by some seconds. The server's stays."""

    def move_on(seconds):
        now = model.now
        monkeypatch.setattr(model, "now", lambda: now() + int(seconds * model.SECOND))

    return move_on


@pytest.fixture
def run(capsys, backend):
    place = SimpleNamespace(url=backend.url, prefix=backend.store_prefix)
    return lambda *words: command.run(capsys, place, *words)
