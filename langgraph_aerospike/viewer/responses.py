"""Templates to responses. Whatever a template prints is escaped, but for rendered Markdown."""

from datetime import datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, Response

from langgraph_aerospike.credentials import masked
from langgraph_aerospike.presentation import (
    PAGE,
    counted,
    difference,
    failure_text,
    marked,
    picture_type,
    preview,
    remarks_on,
    token_text,
    told,
    unreversed,
    visible,
)
from langgraph_aerospike.viewer import assets
from langgraph_aerospike.viewer.display import approvals, labels, markdown, trees
from langgraph_aerospike.viewer.links import filter_url, short_id, step_url, url
from langgraph_aerospike.viewer.site import Site

_TEMPLATES = Environment(
    loader=PackageLoader("langgraph_aerospike.viewer"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    assets=assets.PATH,
    url=url,
    step_url=step_url,
    filter_url=filter_url,
    labels=labels,
    wording=PAGE,
    masked=masked,
    approvals=approvals,
    tree=trees.tree,
    Locator=trees.Locator,
    parse_time=datetime.fromisoformat,
    marked=marked,
    is_picture=picture_type,
    remarks_on=remarks_on,
    token_text=token_text,
    failure_text=failure_text,
    difference=difference,
    told=told,
)
_TEMPLATES.filters.update(
    markdown=markdown.to_html,
    short_id=short_id,
    visible=visible,
    unreversed=unreversed,
    preview=preview,
    counted=counted,
)


def render(site: Site, template: str, status: int = 200, /, **context: Any) -> Response:
    html = _TEMPLATES.get_template(template).render(site=site, **context)
    # Stored text can hold half of a surrogate pair, which UTF-8 cannot.
    return HTMLResponse(html.encode(errors="backslashreplace"), status)
