"""Which kind of database a URL means, ours or another's."""

from contextlib import closing

from langgraph_aerospike.engines import EmbeddedAddress, parse_url, read_only
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.transfer import has_table

OURS = ("aerospike", "embedded")
FILES = ("embedded", "sqlite")
URL_FORMS = (
    "embedded:///backup.db, aerospike://host/namespace, postgresql://... or sqlite:///file.db"
)


def tidied(url: str) -> str:
    """Drop the spaces around a URL, and the driver that an application's settings name in it."""
    url = url.strip()
    return f"{scheme_of(url)}://{url.partition('://')[2]}"


def scheme_of(url: str) -> str:
    """Return the scheme, without the driver that SQLAlchemy's URLs add to it."""
    return url.partition("://")[0].lower().partition("+")[0] if "://" in url else ""


def file_of(url: str) -> str:
    if scheme_of(url) == "embedded" and isinstance(address := parse_url(url), EmbeddedAddress):
        path = address.path
    else:
        path = url.partition(":///")[2]
    if not path or path == ":memory:":
        scheme = scheme_of(url)
        raise UsageError(f"Name a file: {scheme}:///relative.db or {scheme}:////absolute/path.db.")
    return path


def scheme_by_contents(path: str) -> str | None:
    """A backup and the file of LangGraph's own saver are both SQLite, and are easily mixed up."""
    with closing(read_only(path)) as connection:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        if has_table(connection, "checkpoints") or has_table(connection, "store"):
            return "sqlite"
    return "embedded" if {"records", "entries"} <= tables else None
