"""Threads, branches and memories in a browser."""

from importlib.util import find_spec

from langgraph_aerospike.errors import UsageError

if not all(map(find_spec, ("jinja2", "markdown_it", "starlette", "uvicorn"))):
    raise UsageError("The viewer needs more packages. Install this package with its [ui] extra.")

from langgraph_aerospike.viewer.app import create_app
from langgraph_aerospike.viewer.links import first_page
from langgraph_aerospike.viewer.loopback import serve
from langgraph_aerospike.viewer.site import Site

__all__ = ["Site", "create_app", "first_page", "serve"]
