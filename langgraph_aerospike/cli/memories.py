"""The commands that list, show, search and delete long-term memories."""

import json
from collections.abc import Sequence
from typing import Annotated

import typer
from langgraph.store.base import Item, SearchItem
from rich.table import Table

from langgraph_aerospike.cli import application, output
from langgraph_aerospike.cli.options import DryRun, Json, Limit, Prefix, Url, Yes, confirm, location
from langgraph_aerospike.errors import NotFoundError, UsageError
from langgraph_aerospike.options import DEFAULT_PREFIX
from langgraph_aerospike.presentation import counted, typed
from langgraph_aerospike.store import AerospikeStore

commands = typer.Typer(help="List, show, search and delete memories.", no_args_is_help=True)
NamespaceName = Annotated[str, typer.Argument(help="Labels, joined by periods: users.c100")]
_ALL = 2**31
_LONGEST_VALUE = 200


@commands.command("list")
def list_namespaces(
    namespace: NamespaceName = "",
    limit: Limit = 50,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: Json = False,
) -> None:
    """List the namespaces under one, with how many memories each has."""
    with location(url, prefix).with_store().store() as store:
        counts = list(store.count_memories(typed.namespace(namespace)).items())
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
    namespace: NamespaceName,
    key: str,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: Json = False,
) -> None:
    """Print one memory, whole."""
    with location(url, prefix).with_store().store() as store:
        item = _existing(store, namespace, key)
    if as_json:
        output.print_json(item.dict())
    else:
        created, updated = (f"{t.astimezone():%F %T}" for t in (item.created_at, item.updated_at))
        output.say(f"Created {created}, updated {updated}", "dim")
        output.say(json.dumps(item.value, indent=2, ensure_ascii=False))


@commands.command()
def search(
    namespace: NamespaceName = "",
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
    model = application.index_named(index) if index else None
    with location(url, prefix).with_store().store(model) as store:
        labels, most = typed.namespace(namespace), limit + 1 if limit else _ALL
        found = {
            (item.namespace, item.key): item
            for wanted in typed.filters(where)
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
    namespace: NamespaceName,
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
    if not (labels := typed.namespace(namespace)):
        raise UsageError("Name a namespace, such as users.c100.")
    with location(url, prefix).with_store().store() as store:
        chosen = {_existing(store, namespace, key).key for key in keys or ()}
        count = len(chosen)
        if not chosen and (dry_run or not yes):
            count = sum(store.count_memories(labels).values())
        if count and not (dry_run or yes):
            output.say(f"This will delete {_counted(count)} under {namespace!r}.", errors=True)
            confirm("Go on?")
        if not dry_run:
            for key in chosen:
                store.delete(labels, key)
            count = len(chosen) or store.delete_namespace(labels)
    if as_json:
        output.print_json({"dry_run": dry_run, "memories": count})
    else:
        verb = "Would delete" if dry_run else "Deleted"
        output.say(f"{verb} {_counted(count)} under {namespace!r}.")
    _warn_if_unknown(namespace, count)


def _counted(count: int) -> str:
    return counted(count, "memory", "memories")


def _existing(store: AerospikeStore, namespace: str, key: str) -> Item:
    if item := store.get(typed.namespace(namespace), key, refresh_ttl=False):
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
        output.warn(f"No namespace begins with {namespace!r}. {hint}")


def _warn_of_more(count: int, limit: int) -> None:
    if limit and count > limit:
        output.warn_of_more(limit)
