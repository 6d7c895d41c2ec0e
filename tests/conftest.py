"""Every behaviour test takes `backend` or `saver`, and so runs on both engines."""

import os

import pytest
from hypothesis import HealthCheck, settings

from langgraph_aerospike.memory.memories import PREFIX_SUFFIX
from tests.support.admin import Admin
from tests.support.backend import Backend
from tests.support.desk import Ledger
from tests.support.invariants import check_invariants
from tests.support.memories import MemoryBackend
from tests.support.samples import sample_place
from tests.support.servers import any_server, has_any_server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

NO_SERVER = "no Aerospike server: set AEROSPIKE_URL, start Docker, or put asd on PATH"
ABOUT_ENGINES = ("engines", "faults")
SERVER_USED = pytest.StashKey[str | None]()


def pytest_addoption(parser):
    parser.addoption(
        "--require-aerospike", action="store_true", help="fail, not skip, with no real server"
    )
    parser.addoption("--require-asd", action="store_true", help="the same for the fault tests' asd")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Where a server runs a test, its twin on the embedded engine is left to test-long."""
    # The longest test goes first, or the other processes would end long before it.
    items.sort(key=lambda item: item.path.name != "test_recipes.py")
    if has_any_server():
        for item in items:
            is_spare = item.path.parent.name not in ABOUT_ENGINES
            if is_spare and "embedded" in item.name.partition("[")[2]:
                item.add_marker("long")


def pytest_testnodedown(node):
    if "server" in getattr(node, "workeroutput", ()):
        node.config.stash[SERVER_USED] = node.workeroutput["server"]


def pytest_terminal_summary(terminalreporter, config):
    if SERVER_USED not in config.stash:
        return
    if source := config.stash[SERVER_USED]:
        terminalreporter.write_line(f"The Aerospike tests ran on {source}.")
    else:
        terminalreporter.write_line(
            f"NOT TESTED ON AEROSPIKE. Only the embedded engine ran; {NO_SERVER}.", red=True
        )


@pytest.fixture(autouse=True)
def short_log(request, monkeypatch):
    """Let the tests' small threads reach beyond the log, into pages."""
    if not request.node.get_closest_marker("full_log"):
        monkeypatch.setattr("langgraph_aerospike.storage.records.log.LARGEST_CONTENT", 8 * 1024)
        monkeypatch.setattr("langgraph_aerospike.storage.records.tree._LEAF_SIZE", 32 * 1024)


@pytest.fixture(scope="session")
def prefix():
    return "test" + os.urandom(4).hex()


@pytest.fixture(scope="session")
def server_url(request, prefix):
    with any_server() as (url, source):
        request.config.stash[SERVER_USED] = source
        # In a parallel run, another process prints the summary.
        getattr(request.config, "workeroutput", {})["server"] = source
        if url is None:
            (pytest.fail if request.config.option.require_aerospike else pytest.skip)(NO_SERVER)
        yield url
        for used in (prefix, prefix + PREFIX_SUFFIX):
            Admin(url).drop(used)


def checked_backend(request, url, prefix):
    with Backend(url, prefix) as backend:
        yield backend
        backend.close_savers()
        if not request.node.get_closest_marker("leaves_damage"):
            check_invariants(backend)


@pytest.fixture
def server(request, server_url, prefix):
    yield from checked_backend(request, server_url, prefix)


@pytest.fixture
def embedded(request, tmp_path, prefix):
    yield from checked_backend(request, f"embedded:///{tmp_path}/checkpoints.db", prefix)


@pytest.fixture(params=["embedded", "server"])
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def saver(backend):
    return backend.open()


@pytest.fixture
def memories(backend):
    """Opens stores beside the test's saver. A demo may have left memories under that prefix."""
    with MemoryBackend(backend.url, backend.prefix, index=None) as place:
        place.reset()
        yield place


@pytest.fixture
def sample(backend):
    """A saver on the threads that the first release stored."""
    with sample_place(backend.url, 1) as place:
        yield place.open()


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")
