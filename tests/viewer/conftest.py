from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from langgraph_aerospike.viewer.loopback import TokenGate
from langgraph_aerospike.viewer.site import Site
from tests.support.browser import HOW_TO_GET_ONE, chromium, find_browser, serving

expect.set_options(timeout=30_000)


@pytest.fixture
def best_backend(request):
    """The engine makes no difference to a browser, so one is enough: a server if there is one."""
    try:
        return request.getfixturevalue("server")
    except pytest.skip.Exception:
        return request.getfixturevalue("embedded")


# Not for the whole session: Playwright keeps an event loop running, which async tests cannot bear.
@pytest.fixture(scope="module")
def browser():
    if not (path := find_browser()):
        pytest.skip(f"NOT TESTED IN A BROWSER: {HOW_TO_GET_ONE}")
    with chromium(path) as launched:
        yield launched


@pytest.fixture
def visit(browser, saver):
    """Serve the viewer as the command does, and return a page that has opened its link."""
    errors = []

    def visit(graph=None, store=None, writable=False, **options):
        site = Site(saver, graph, store, writable)
        gate, base = stack.enter_context(serving(lambda port: TokenGate(site, port)))
        page = stack.enter_context(
            browser.new_context(base_url=f"{base}{gate.path[1:]}/", **options)
        ).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        page.goto(f"?token={gate.token}")
        return page

    with ExitStack() as stack:
        yield visit
    assert errors == []
