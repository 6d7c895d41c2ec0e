"""Vectors, as they are stored and scored: scaled to length 1, in 32-bit floats."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from langgraph_aerospike.errors import UsageError

_WIDTH = 4


def pack(numbers: Any, dims: int) -> bytes:
    try:
        length, count = math.hypot(*numbers), len(numbers)
    except TypeError:
        raise UsageError(
            "The embedding model must give a list of numbers for each text, "
            f"and gave {numbers!r:.60}."
        ) from None
    if count != dims:
        raise UsageError(
            f"The embedding model gave a vector of {count:,} numbers, and the index has "
            f"dims={dims}. Set dims to the model's. Nothing was changed."
        )
    if not math.isfinite(length):
        raise UsageError("The embedding model gave NaN or infinity. Nothing was changed.")
    length = length or 1
    # The leading zero tells a vector from an entry, and adds nothing to a score.
    return struct.pack(f"<{dims + 1}f", 0, *[number / length for number in numbers])


def unpack(vector: bytes) -> Sequence[float]:
    return struct.unpack_from(f"<{dims_of(vector)}f", vector, _WIDTH)


def dims_of(vector: bytes) -> int:
    return len(vector) // _WIDTH - 1


def changed_dims(name: str, stored: int, vector: bytes) -> UsageError:
    return UsageError(
        f"The namespace {name!r} holds vectors with dims={stored}, not {dims_of(vector)}. Use "
        "the model that wrote them, or embed them again: open a store with the new model and "
        "another prefix, and call its import_memories() with this one."
    )


def ranked(stored: Sequence[bytes], query: bytes, least: float) -> list[tuple[int, float]]:
    """Return the position and cosine of each vector that scores `least` or more, best first."""
    import numpy

    matrix = numpy.frombuffer(b"".join(stored), "<f4").reshape(len(stored), -1)
    # Unlike a matrix product, this gives a vector the same score in any row, and uses no threads.
    scores = numpy.einsum("ij,j->i", matrix, numpy.frombuffer(query, "<f4")).clip(-1, 1)
    rows = numpy.flatnonzero(scores >= least)
    rows = rows[numpy.argsort(-scores[rows])]
    return list(zip(rows.tolist(), scores[rows].tolist(), strict=True))
