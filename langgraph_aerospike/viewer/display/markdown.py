"""A model's Markdown as HTML that can neither run nor fetch anything."""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)


class _Parser(MarkdownIt):
    """Takes only web and mail addresses for links. A relative one would lead into the viewer."""

    def validateLink(self, url: str) -> bool:  # noqa: N802
        return _SAFE_LINK.match(url) is not None


def _link(renderer: Any, tokens: Sequence[Token], position: int, *_: Any) -> str:
    opening = Markup('<a href="{0}" title="{0}" rel="noreferrer noopener" target="_blank">')
    return str(opening.format(tokens[position].attrs["href"]))


def _image(renderer: Any, tokens: Sequence[Token], position: int, *_: Any) -> str:
    """Only name it. Fetching an image would send its URL, and what a model hid there, away."""
    image = tokens[position]
    text = escape(f"{image.content} {image.attrs['src']}".strip())
    return f'<span class="unfetched">Image, not fetched: {text}</span>'


def _cell(renderer: Any, tokens: Sequence[Token], position: int, *_: Any) -> str:
    """Align by a class, because the content security policy forbids `style`."""
    cell = tokens[position]
    side = str(cell.attrs.get("style", "left")).removeprefix("text-align:")
    return f'<{cell.tag} class="{side}">'


_PARSER = _Parser("js-default", {"html": False, "breaks": True, "maxNesting": 20})
for _name, _rule in {
    "link_open": _link,
    "image": _image,
    "th_open": _cell,
    "td_open": _cell,
}.items():
    _PARSER.add_render_rule(_name, _rule)


def to_html(text: str) -> Markup:
    return Markup(_PARSER.render(text))
