"""The commands that list, show, search and delete long-term memories."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer
from langgraph.store.base import IndexConfig, InvalidNamespaceError, Item, SearchItem
from rich.table import Table

from langgraph_aerospike.cli import output, parsing
from langgraph_aerospike.cli.keys import encryption_keys
from langgraph_aerospike.cli.options import DryRun, Json, Prefix, Url, Yes, confirm, existing_url
from langgraph_aerospike.diagnosis import prefixes_in_use
from langgraph_aerospike.errors import NotFoundError, UsageError
from langgraph_aerospike.memory import requests
from langgraph_aerospike.memory.model import Labels
from langgraph_aerospike.saver import DEFAULT_PREFIX
from langgraph_aerospike.store import AerospikeStore, memories_of

commands = typer.Typer(help="List, show, search and delete memories.", no_args_is_help=True)
Namespace = Annotated[str, typer.Argument(help="Labels, joined by periods: users.c100")]
Limit = Annotated[int, typer.Option(min=0, help="At most this many; 0 for all.")]
_ALL = 2**31
_LONGEST_VALUE = 200


@commands.command("list")
def list_namespaces(
    namespace: Namespace = "",
    limit: Limit = 50,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: Json = False,
) -> None:
    """List the namespaces under one, with how many memories each has."""
    with opened_store(url, prefix) as store:
        counts = sorted(p for p in memories_of(store).counts(_labels(namespace)).items() if p[1])
    shown = counts[: limit or None]
    if as_json:
        output.print_json([{"namespace": labels, "memories": count} for labels, count in shown])
    else:
        rows = [(".".join(labels), f"{count:,}") for labels, count in shown]
        _print_table(["namespace", "memories"], rows)
    _warn_of_more(len(counts), limit)
    _warn_if_unknown(namespace, len(counts))


@commands.command()
def show(
    namespace: Namespace,
    key: str,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: Json = False,
) -> None:
    """Print one memory, whole."""
    with opened_store(url, prefix) as store:
        item = _existing(store, namespace, key)
    if as_json:
        output.print_json(item.dict())
    else:
        created, updated = (f"{t.astimezone():%F %T}" for t in (item.created_at, item.updated_at))
        output.say(f"Created {created}, updated {updated}", "dim")
        output.say(json.dumps(item.value, indent=2, ensure_ascii=False))


@commands.command()
def search(
    namespace: Namespace = "",
    query: Annotated[str | None, typer.Option(help="Rank by meaning. Needs --index.")] = None,
    index: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="The application's store, or its index dict."),
    ] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A field to match.")
    ] = None,
    limit: Limit = 50,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: Json = False,
) -> None:
    """List the memories under a namespace: the newest first, or the closest to --query."""
    if query and not index:
        raise UsageError("--query needs the embedding model. Pass --index module:name.")
    with opened_store(url, prefix, _index_named(index) if index else None) as store:
        labels, most = _labels(namespace), limit + 1 if limit else _ALL
        found = {
            (item.namespace, item.key): item
            for wanted in parsing.filters(where)
            for item in store.search(
                labels, query=query, filter=wanted, limit=most, refresh_ttl=False
            )
        }
    shown = sorted(found.values(), key=_rank)[: limit or None]
    if as_json:
        output.print_json([item.dict() for item in shown])
    else:
        header = ["namespace", "key", "updated", "value", *["score"] * bool(query)]
        _print_table(header, [_row(item)[: len(header)] for item in shown])
    _warn_of_more(len(found), limit)
    if not where:
        _warn_if_unknown(namespace, len(found))


@commands.command()
def delete(
    namespace: Namespace,
    keys: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY...]", help="By default all, and those of namespaces below."),
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: Json = False,
) -> None:
    """Delete some memories, or all under a namespace."""
    if not (labels := _labels(namespace)):
        raise UsageError("Name a namespace, such as users.c100.")
    with opened_store(url, prefix) as store:
        chosen = {_existing(store, namespace, key).key for key in keys or ()}
        count = len(chosen)
        if not chosen and (dry_run or not yes):
            count = sum(memories_of(store).counts(labels).values())
        if count and not (dry_run or yes):
            output.say(f"This will delete {counted(count)} under {namespace!r}.", errors=True)
            confirm("Go on?")
        if not dry_run:
            for key in chosen:
                store.delete(labels, key)
            count = len(chosen) or store.delete_namespace(labels)
    if as_json:
        output.print_json({"dry_run": dry_run, "memories": count})
    else:
        verb = "Would delete" if dry_run else "Deleted"
        output.say(f"{verb} {counted(count)} under {namespace!r}.")
    _warn_if_unknown(namespace, count)


def counted(count: int) -> str:
    return "1 memory" if count == 1 else f"{count:,} memories"


@contextmanager
def opened_store(
    url: str | None, prefix: str, index: IndexConfig | None = None
) -> Iterator[AerospikeStore]:
    url = existing_url(url)
    # Opening a store would create indexes for a mistyped prefix.
    if prefix not in (known := prefixes_in_use(url, of_stores=True)):
        hint = f"Pass --prefix with one of: {', '.join(known)}." if known else "Check the URL."
        raise NotFoundError(f"No memories are stored under the prefix {prefix!r}. {hint}")
    with AerospikeStore.from_conn_string(
        url, prefix=prefix, index=index, encryption_keys=encryption_keys()
    ) as store:
        yield store


def _labels(namespace: str) -> Labels:
    try:
        return requests.labels(namespace.split(".") if namespace else ())
    except InvalidNamespaceError:
        raise UsageError(f"{namespace!r} has an empty label. Write it as users.c100.") from None


def _index_named(name: str) -> IndexConfig:
    found = parsing.object_named("--index", name, "app.memory:store")
    if not isinstance(index := getattr(found, "index_config", found), dict):
        raise UsageError(f"--index {name} is neither a store with an index, nor an index dict.")
    return {"dims": index.get("dims", 0), "embed": index.get("embed", "")}


def _existing(store: AerospikeStore, namespace: str, key: str) -> Item:
    if item := store.get(_labels(namespace), key, refresh_ttl=False):
        return item
    raise NotFoundError(
        f"There is no memory {key!r} in {namespace!r}. `memories search` lists them."
    )


def _rank(item: SearchItem) -> tuple[bool, float, float]:
    return item.score is None, -(item.score or 0), -item.updated_at.timestamp()


def _row(item: SearchItem) -> list[str]:
    value = json.dumps(item.value, ensure_ascii=False)
    return [
        ".".join(item.namespace),
        item.key,
        f"{item.updated_at.astimezone():%F %H:%M}",
        value if len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "…",
        "" if item.score is None else f"{item.score:.2f}",
    ]


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(output.safe, row))
    output.console().print(table if rows else "No memory matches.")


def _warn_if_unknown(namespace: str, count: int) -> None:
    """A label may hold any separator but the period, so `users/c100` cannot be read as two."""
    if namespace and not count:
        hint = "Join whole labels by periods, as in users.c100. `memories list` shows them all."
        output.say(f"No namespace begins with {namespace!r}. {hint}", "yellow", errors=True)


def _warn_of_more(count: int, limit: int) -> None:
    if limit and count > limit:
        output.say(f"There are more than {limit}. --limit 0 lists them all.", "yellow", errors=True)
