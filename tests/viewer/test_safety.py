"""Who gets in, what they may change, and what looking leaves alone."""

import re
import time
from dataclasses import dataclass
from datetime import timedelta

import pytest
from pydantic import SecretStr
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import Mount
from starlette.testclient import TestClient

from langgraph_aerospike import UsageError
from langgraph_aerospike.viewer import assets, create_app
from langgraph_aerospike.viewer.app import _ACTIONS, _PAGES
from langgraph_aerospike.viewer.loopback import TokenGate
from langgraph_aerospike.viewer.site import Site
from tests.support.backend import count_calls
from tests.support.graphs import Log, chain, chat, on, say
from tests.viewer.client import OWN_PAGE, crawl, events_of, post, text_of, viewer

SCRIPT = f"{assets.PATH}/main.js"
EVERY_PATH = [f"/{name}?id=t" for name in (*_PAGES, *_ACTIONS, SCRIPT, f"{SCRIPT}x", "other")]
WRITES = ("swap", "overwrite", "write_many", "remove", "remove_many")


@pytest.fixture
def saver(embedded):
    saver = embedded.open()
    say(chat(saver), on(), "hello")
    return saver


@pytest.fixture
def gate(saver):
    return TokenGate(Site(saver), 3030)


def test_every_request_needs_the_token(gate):
    client = TestClient(gate, "http://127.0.0.1:3030")
    for path in (*EVERY_PATH, "/?token=wrong", "/?token=", "/?token=é"):
        assert "First open the link" in text_of(client.get(path), 403)
    opened = client.get(f"/thread?id=t&token={gate.token}")
    assert (opened.url, "hello" in text_of(opened)) == (
        f"http://127.0.0.1:3030{gate.path}/thread?id=t",
        True,
    )
    assert "HttpOnly" in opened.history[0].headers["set-cookie"]
    assert gate.token not in opened.text
    assert TokenGate(Site(None), 3030).token != gate.token


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000"}, 200),
        ({"Origin": "http://127.0.0.1:3030"}, 200),
        ({"Host": "other.test:3030"}, 403),
        ({"Host": "127.0.0.1.other.test"}, 403),
        ({"Origin": "http://127.0.0.1:4040"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_are_checked_even_with_the_token(gate, headers, status):
    client = TestClient(gate, "http://127.0.0.1:3030")
    client.get(f"/?token={gate.token}")
    client.headers["Cookie"] = f"langgraph-aerospike-3030={gate.token}"
    assert client.get(f"{gate.path}/", headers=headers).status_code == status


@pytest.mark.parametrize("verdict", [False, None, "yes", RedirectResponse("/login")])
def test_only_true_from_authorize_lets_anyone_in(saver, verdict):
    async def later(request):
        return verdict

    for authorize in (lambda request: verdict, later):
        client = TestClient(create_app(saver, authorize=authorize, writable=True))
        assert {client.get(path).status_code for path in EVERY_PATH} == {403}
        assert post(client, "/delete?id=t").status_code == 403


def test_it_works_under_any_path_behind_a_login(saver):
    async def is_staff(request):
        return request.headers.get("user") == "staff"

    site = Starlette(routes=[Mount("/admin/past", create_app(saver, authorize=is_staff))])
    client = TestClient(site, "http://testserver/admin/past/", headers={"user": "staff"})
    pages = crawl(client)
    assert "re: hello" in text_of(pages["./thread?id=t"])
    assert not any(re.search(r'(href|src|action)="/', page.text) for page in pages.values())
    assert client.get(SCRIPT).status_code == 200
    assert client.get("", headers={"user": "guest"}).status_code == 403


@pytest.mark.parametrize(
    "options", [{"authorize": True}, {"graph": "app:graph"}, {"writable": "false"}]
)
def test_wrong_arguments_are_refused(saver, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        create_app(saver, **{"authorize": lambda request: True, **options})


def test_it_is_read_only_unless_asked_and_says_what_the_options_add(saver):
    client, calls = viewer(saver, graph=chat(saver)), count_calls(saver)
    assert {post(client, f"/{name}?id=t").status_code for name in _ACTIONS} == {403}
    page = client.get("/thread?id=t")
    assert ("data-dialog" in page.text, "--writable" in page.text) == (False, True)
    assert not any(calls[name] for name in WRITES)


@pytest.mark.parametrize(
    "request_",
    [
        {"json": {}},
        {"json": {}, "headers": {"Origin": "http://other.test"}},
        {"json": {}, "headers": {"Origin": "null"}},
        {"json": {}, "headers": {**OWN_PAGE, "Sec-Fetch-Site": "same-site"}},
        {"data": {"a": "b"}, "headers": OWN_PAGE},
        {"content": "{}", "headers": {**OWN_PAGE, "Content-Type": "text/plain"}},
    ],
)
def test_a_forged_request_changes_nothing(saver, request_):
    client = viewer(saver, writable=True)
    assert client.post("/delete?id=t", **request_).status_code == 403
    assert "Delete for good" in text_of(client.get("/delete?id=t"))
    assert saver.get_tuple(on())
    events_of(post(client, "/delete?id=t"))
    assert saver.get_tuple(on()) is None


def test_every_response_forbids_inline_code_and_other_hosts(saver):
    client = viewer(saver)
    for path in EVERY_PATH:
        headers = client.get(path).headers
        policy = dict(rule.split(" ", 1) for rule in headers["content-security-policy"].split("; "))
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert set(policy.values()) == {"'none'", "'self'"}
        assert headers["x-content-type-options"] == "nosniff"
        # Only the package's own files may be kept, and never by a proxy.
        kept = "private, max-age=31536000, immutable" if path == f"/{SCRIPT}?id=t" else "no-store"
        assert headers["cache-control"] == kept


@pytest.mark.parametrize("has_graph", [False, True])
def test_no_page_shows_a_secret(saver, has_graph):
    graph = chain(Log, saver, keep=lambda _: {"cargo": {"pin": SecretStr("hunter2")}})
    config = on("s") | {"metadata": {"api_key": "hunter2", "db": "postgres://app:hunter2@db/shop"}}
    graph.invoke({"log": []}, config)
    client = viewer(saver, graph=graph if has_graph else None)
    pages = [*crawl(client).values(), client.get("/download?id=s&path=metadata")]
    assert [page.url for page in pages if "hunter2" in page.text] == []
    assert "api_key <secret>" in text_of(client.get("/thread?id=s"))


@dataclass
class Tripwire:
    """Notes each time that it is built."""

    label: str
    built = 0

    def __post_init__(self):
        Tripwire.built += 1


def test_without_the_graph_no_stored_class_is_built(saver):
    graph = chain(Log, saver, keep=lambda _: {"cargo": Tripwire("in the state")})
    graph.invoke({"log": []}, on("s"))
    saver.update_thread("s", metadata={"owner": Tripwire("in the metadata")})
    client, before = viewer(saver, writable=True), Tripwire.built
    assert "in the state" in text_of(crawl(client)["./thread?id=s"])
    assert "owner" in text_of(client.get("/?q=state"))
    events_of(post(client, "/rename?id=s", title="New"))
    events_of(post(client, "/pin?id=s"))
    events_of(post(client, "/fork?id=s&at=head", thread="copy"))
    assert post(client, "/export?id=s").status_code == 200
    assert Tripwire.built == before
    assert saver.threads(filter={"title": "New"})[-1].metadata["owner"].label == "in the metadata"
    assert Tripwire.built > before


@pytest.mark.parametrize("has_graph", [False, True])
def test_looking_extends_no_ttl(memories, backend, monkeypatch, has_graph):
    ttl = {"default_ttl": 60, "refresh_on_read": True}
    saver = backend.open(ttl=ttl)
    say(graph := chat(saver), on("short"), "hello")
    with memories.open(ttl=ttl) as store:
        store.put(("users", "c1"), "tone", {"text": "brief"})
        client = viewer(saver, graph=graph if has_graph else None, store=store)
        later = time.time() + timedelta(minutes=20).total_seconds()
        monkeypatch.setattr(time, "time", lambda: later)
        monkeypatch.setattr(time, "time_ns", lambda: int(later * 1e9))
        # LangGraph's ids never go back, so those of later tests would lie in the future too.
        monkeypatch.setattr("langgraph.checkpoint.base.id._last_v6_timestamp", None)
        counts = count_calls(saver), count_calls(store)
        assert any("tone" in link for link in crawl(client))
        assert "short" in text_of(client.get("/?q=hello"))
        assert [sum(calls[name] for name in WRITES) for calls in counts] == [0, 0]
        # The application's own reads do extend them.
        assert saver.get_tuple(on("short"))
        assert store.get(("users", "c1"), "tone")
        assert all(sum(calls[name] for name in WRITES) for calls in counts)
