"""Zstandard, with contexts that outlive threads.

A context serves one thread at a time and is slow to set up, and LangGraph starts new
threads for every run.
"""

from zstandard import ZstdCompressor, ZstdDecompressor

_idle_compressors: list[ZstdCompressor] = []
_idle_decompressors: list[ZstdDecompressor] = []


def compress(content: bytes | memoryview) -> bytes:
    try:
        context = _idle_compressors.pop()
    except IndexError:
        context = ZstdCompressor(level=1)
    data = context.compress(content)
    _idle_compressors.append(context)
    return data


def decompress(data: bytes) -> bytes:
    try:
        context = _idle_decompressors.pop()
    except IndexError:
        context = ZstdDecompressor()
    content = context.decompress(data)
    _idle_decompressors.append(context)
    return content
