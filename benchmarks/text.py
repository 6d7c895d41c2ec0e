"""Real English that does not repeat: the sentences of Python's help and of docstrings."""

import ast
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

_ENOUGH = 1_900_000
_SENTENCE = re.compile(r"[A-Z][A-Za-z ,;'()-]{30,}[.?]")
_DOCUMENTED = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


@cache
def _corpus() -> str:
    # Gathering takes half a minute, so the text is kept with the environment that it came from.
    kept = Path(sys.prefix, "benchmark-english.txt")
    if not kept.exists():
        kept.write_text(_gather())
    return kept.read_text()


def _gather() -> str:
    sentences: dict[str, None] = {}
    length = 0
    for passage in _passages():
        for sentence in _SENTENCE.findall(" ".join(passage.split())):
            length += 0 if sentence in sentences else len(sentence) + 1
            sentences[sentence] = None
        if length > _ENOUGH:
            break
    return " ".join(sentences)


def _passages() -> Iterator[str]:
    yield from topics.values()
    for root in (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")):
        for path in sorted(Path(root).rglob("*.py")):
            if not {"site-packages", "test", "tests"} & set(path.relative_to(root).parts):
                yield from _docstrings(path)


def _docstrings(path: Path) -> list[str]:
    with warnings.catch_warnings(action="ignore"):
        try:
            tree = ast.parse(path.read_bytes())
        except SyntaxError:
            return []  # A template, or an example of bad syntax.
    return [ast.get_docstring(n) or "" for n in ast.walk(tree) if isinstance(n, _DOCUMENTED)]


def english(start: int, length: int) -> str:
    text = _corpus()[start : start + length]
    if len(text) < length:
        raise RuntimeError(f"Only {len(_corpus()):,} characters of English are installed.")
    return text
