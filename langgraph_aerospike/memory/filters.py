"""The `filter` of a search, checked once and turned into a test of values."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.memory.model import ValueFilter
from langgraph_aerospike.memory.values import plain

_Test = Callable[[Any], bool]

_MISSING = object()
_NUMBERS = (int, float)
_RANGES = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = ("$eq", "$ne", *_RANGES)
# Other names at the top are fields, such as "$schema".
_NOT_FIELDS = {"$and", "$or", "$not", "$nor", *_OPERATORS}
_NEVER_ESCAPED = re.compile(r"[\w .:@-]+", re.ASCII)


def compile_filter(given: object) -> ValueFilter | None:
    if not isinstance(given, Mapping | None):
        raise UsageError('filter takes a dict, such as {"kind": "fact", "stars": {"$gte": 4}}.')
    if not given:
        return None
    wanted = plain(given, "filter", is_filter=True)
    if misplaced := wanted.keys() & _NOT_FIELDS:
        raise _unsupported(min(misplaced))
    texts = [v for v in wanted.values() if isinstance(v, str) and _NEVER_ESCAPED.fullmatch(v)]
    return ValueFilter(_fields(wanted), f'"{max(texts, key=len)}"'.encode() if texts else b"")


def _fields(wanted: dict[str, Any]) -> _Test:
    tests = [(name, name.split("."), _condition(value)) for name, value in wanted.items()]

    def matches(value: Any) -> bool:
        if type(value) is not dict:
            return False
        for name, path, test in tests:
            if not test(value[name] if name in value else _at(value, path)):
                return False
        return True

    return matches


def _at(value: Any, path: list[str]) -> Any:
    for name in path:
        value = value.get(name, _MISSING) if type(value) is dict else _MISSING
    return value


def _condition(wanted: Any) -> _Test:
    if type(wanted) is not dict:
        return _comparison("$eq", wanted)
    if not any(name.startswith("$") for name in wanted):
        return _fields(wanted)
    tests = [_comparison(name, operand) for name, operand in wanted.items()]
    return tests[0] if len(tests) == 1 else lambda found: all(test(found) for test in tests)


def _comparison(name: str, operand: Any) -> _Test:
    if name == "$eq" and operand is None:
        return lambda found: found is None or found is _MISSING
    if name == "$eq":
        return lambda found: found == operand and _same_kinds(found, operand)
    if name == "$ne":
        return lambda found: (
            found is not _MISSING and not (found == operand and _same_kinds(found, operand))
        )
    if name not in _RANGES:
        raise _unsupported(name)
    compare = _RANGES[name]
    kinds = _NUMBERS if type(operand) in _NUMBERS else (str,) if type(operand) is str else ()
    return lambda found: type(found) in kinds and compare(found, operand)


def _same_kinds(one: Any, other: Any) -> bool:
    """Of two values that Python calls equal, whether JSON does too: there, true is not 1."""
    if type(one) is dict:
        return all(_same_kinds(member, other[name]) for name, member in one.items())
    if type(one) is list:
        return all(map(_same_kinds, one, other))
    return (type(one) is bool) == (type(other) is bool)


def _unsupported(name: str) -> UsageError:
    return UsageError(
        f"Unsupported operator {name!r} in the filter. A field takes {', '.join(_OPERATORS)}, "
        'as in {"stars": {"$gte": 4}}, and all fields must match.'
    )
