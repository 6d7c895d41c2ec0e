"""Fault tests start servers of their own, so they never harm the one at AEROSPIKE_URL."""

import shutil
from contextlib import ExitStack

import pytest

from langgraph_aerospike import AerospikeSaver
from tests.support.backend import Backend
from tests.support.proxy import Proxy
from tests.support.servers import local_cluster

SMALL_FILE = {"filesize 4G": "filesize 1G"}


def need_asd(config):
    if not shutil.which("asd"):
        give_up = pytest.fail if config.option.require_asd else pytest.skip
        give_up("this test starts its own servers: put asd on PATH")


@pytest.fixture(scope="session")
def steady_node(request):
    """A server for the tests that harm only the way to it."""
    need_asd(request.config)
    with local_cluster(1, SMALL_FILE) as (node,):
        yield node


@pytest.fixture
def start(request):
    need_asd(request.config)
    with ExitStack() as stack:
        yield lambda size=1, edits=None: stack.enter_context(
            local_cluster(size, {**SMALL_FILE, **(edits or {})})
        )


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(
            AerospikeSaver.from_conn_string(url, **options)
        )


@pytest.fixture
def direct(steady_node):
    with Backend(steady_node.url, "network") as backend:
        yield backend


@pytest.fixture
def proxy(steady_node):
    with Proxy(steady_node.port) as proxy:
        yield proxy
