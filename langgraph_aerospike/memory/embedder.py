"""A store's `index`: which texts of a value are embedded, and calling the model for them."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from langgraph.store.base.embed import ensure_embeddings, get_text_at_path

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.memory import vectors
from langgraph_aerospike.memory.model import MemoryRequest, MemorySearch, MemoryWrite
from langgraph_aerospike.options import whole_number

# The last tunes the approximate index of PostgresStore. An exact search has no use for it.
_SETTINGS = {"dims", "embed", "fields", "distance_type", "ann_index_config"}
_MOST_DIMS = 65_536


class Embedder:
    """A checked `IndexConfig`."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        if not (isinstance(config, Mapping) and {"dims", "embed"} <= config.keys() <= _SETTINGS):
            raise UsageError(
                'index takes "dims", "embed" and, if wanted, "fields", as in '
                '{"dims": 384, "embed": model, "fields": ["text"]}.'
            )
        if config.get("distance_type", "cosine") != "cosine":
            raise UsageError("The only distance_type is cosine. Leave it out.")
        if not find_spec("numpy"):
            raise UsageError("index needs numpy. Install this package with its [vectors] extra.")
        self.dims = whole_number("dims", config["dims"], 1, _MOST_DIMS)
        self.model = ensure_embeddings(config["embed"])
        self._fields = checked_paths("fields", config.get("fields") or ["$"])

    def texts_of(self, value: dict[str, Any], paths: Sequence[str] | None) -> list[str]:
        paths = self._fields if paths is None else paths
        return list(dict.fromkeys(text for path in paths for text in get_text_at_path(value, path)))

    def embed(self, requests: Sequence[MemoryRequest]) -> None:
        """Fill in the requests' vectors."""
        texts, queries = _wanted(requests)
        if texts:
            self._fill_writes(requests, texts, self.model.embed_documents(list(texts)))
        if queries:
            self._fill_searches(requests, queries, map(self.model.embed_query, queries))

    async def aembed(self, requests: Sequence[MemoryRequest]) -> None:
        texts, queries = _wanted(requests)
        if texts:
            self._fill_writes(requests, texts, await self.model.aembed_documents(list(texts)))
        if queries:
            found = await asyncio.gather(*map(self.model.aembed_query, queries))
            self._fill_searches(requests, queries, found)

    def _fill_writes(
        self, requests: Sequence[MemoryRequest], texts: Collection[str], of_texts: Any
    ) -> None:
        if len(of_texts) != len(texts):
            raise UsageError(
                f"The embedding model gave {len(of_texts)} vectors for {len(texts)} texts. "
                "It must take a list of texts, and return a vector for each."
            )
        by_text = {
            t: vectors.pack_vector(v, self.dims) for t, v in zip(texts, of_texts, strict=True)
        }
        for request in requests:
            if isinstance(request, MemoryWrite) and request.texts:
                request.vectors = [by_text[text] for text in request.texts]

    def _fill_searches(
        self, requests: Sequence[MemoryRequest], queries: Collection[str], of_queries: Any
    ) -> None:
        by_query = dict(zip(queries, of_queries, strict=True))
        for request in requests:
            if isinstance(request, MemorySearch) and request.text:
                request.vector = vectors.pack_vector(by_query[request.text], self.dims)


def checked_paths(name: str, paths: object) -> Sequence[str]:
    if isinstance(paths, str):
        return [paths]
    if not (isinstance(paths, list | tuple) and all(isinstance(path, str) for path in paths)):
        raise UsageError(f'{name} takes a list of paths, such as ["text"], not {paths!r}.')
    return tuple(paths)


def _wanted(requests: Sequence[MemoryRequest]) -> tuple[Collection[str], Collection[str]]:
    """Return each text, and each query, once."""
    texts: dict[str, None] = {}
    queries: dict[str, None] = {}
    for request in requests:
        if isinstance(request, MemoryWrite):
            texts.update(dict.fromkeys(request.texts))
        elif isinstance(request, MemorySearch) and request.text:
            queries[request.text] = None
    return texts, queries
