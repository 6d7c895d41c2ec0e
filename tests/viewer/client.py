"""Using the viewer over HTTP, as its own pages do."""

import html
import json
import re

from starlette.testclient import TestClient

from langgraph_aerospike.viewer import create_app

OWN_PAGE = {"Origin": "http://testserver"}


def viewer(saver, **options):
    return TestClient(create_app(saver, authorize=lambda request: True, **options))


def text_of(response, status=200):
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def links_in(response, pattern="", attribute="href"):
    found = map(html.unescape, re.findall(rf'{attribute}="(\./[^"]*)"', response.text))
    return [link for link in dict.fromkeys(found) if re.search(pattern, link)]


def link_named(response, text):
    return html.unescape(re.search(rf'href="([^"]*)"[^>]*>\s*{text}', response.text)[1])


def hidden_fields(dialog):
    assert dialog.status_code == 200, dialog.text
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', dialog.text))


def post(client, url, **form):
    return client.post(url, json=form, headers=OWN_PAGE)


def submit(client, url, **form):
    """Open a dialog, and send it."""
    return post(client, url, **hidden_fields(client.get(url)), **form)


def events_of(response):
    assert response.status_code == 200, response.text
    return [json.loads(line) for line in response.text.splitlines()]


def refusal_of(response, status):
    assert response.status_code == status, response.text
    return response.json()["error"]


def crawl(client):
    """Fetch every page that can be reached by links."""
    waiting, pages = ["./"], {}
    while waiting:
        if (link := waiting.pop()) not in pages:
            pages[link] = response = client.get(link)
            assert response.status_code == 200, link
            waiting += links_in(response, r"^\./(?!static)", "(?:href|data-src)")
    return pages


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def listed(response):
    assert response.status_code == 200, response.text
    return re.findall(r'data-row href="\./thread\?id=([^"&]*)', response.text)
