"""Vectors, as they are stored and scored: scaled to length 1, in 32-bit floats."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from langgraph_aerospike.errors import UsageError

_WIDTH = 4
# Vectors are copied into a matrix so few at a time that it stays in the processor's cache.
_MATRIX_SIZE = 256 * 1024


def pack_vector(numbers: Any, dims: int) -> bytes:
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


def ranked(stored: Sequence[bytes], query: bytes, least: float) -> tuple[list[int], list[float]]:
    """Return the positions and cosines of the vectors that score `least` or more, best first."""
    import numpy

    wanted, scores = numpy.frombuffer(query, "<f4"), numpy.empty(len(stored), "f4")
    step = max(1, _MATRIX_SIZE // len(query))
    for start in range(0, len(stored), step):
        some = slice(start, start + step)
        matrix = numpy.frombuffer(b"".join(stored[some]), "<f4").reshape(-1, len(wanted))
        # Unlike `@`, this gives a vector the same score in any row, and uses no threads.
        numpy.einsum("ij,j->i", matrix, wanted, out=scores[some])
    scores = scores.clip(-1, 1)
    rows = numpy.flatnonzero(scores >= least)
    rows = rows[numpy.argsort(-scores[rows])]
    return rows.tolist(), scores[rows].tolist()
