"""What an expression may cost on given data, worked out first because the library cannot be interrupted.

Every loop is taken to run to its end, over items as large as its largest. The unit is about a nanosecond, by rates
that were measured once, so a verdict is the same on every machine.
"""

import math
import re
from collections import defaultdict
from functools import cached_property, lru_cache
from typing import Any

import msgspec
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from heptad.core.values import Json

_MOST_ITERATIONS = 10_000  # the library's own limit
_NODE, _FUNCTION, _ITEM, _COMPARISON, _INSTRUCTION = 100, 1000, 100, 15, 1000
_ITEMS, _VALUES = 0, 1  # beside a field's name: what a loop goes through, and what an index may give
_CONSTANT, _NAME, _SELECT, _CALL, _LIST, _MAP, _LOOP = range(3, 10)  # the fields of cel.expr.Expr
_ATOM = re.compile(r"(\\[pP]\{[^}]*\}|\\[pP]?.|\[(?:\\.|[^]\\])*+\]|.)(?:\{(\d{1,4}),?(\d{0,4})\})?", re.DOTALL)


class _Values:
    """All that a path may stand for, such as the price of each item in a loop."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values

    @cached_property
    def weight(self) -> int:
        """The cost of going through the largest."""
        encoded = map(msgspec.json.encode, self.values)
        return max((len(each) + (0 if each[:1] == b'"' else _ITEM * each.count(b",")) for each in encoded), default=0)

    @cached_property
    def lengths(self) -> tuple[int, ...]:
        """Of the longest text, list and map."""
        kinds = (str, (list, tuple), dict)
        return tuple(max((len(each) for each in self.values if isinstance(each, kind)), default=0) for kind in kinds)

    @cached_property
    def _members(self) -> dict[str | int, "_Values"]:
        found: dict[str | int, list[Any]] = defaultdict(list)
        for value in self.values:
            if isinstance(value, dict):
                for name, inner in value.items():
                    found[str(name)].append(inner)
            if isinstance(value, dict | list | tuple):
                found[_ITEMS] += value
                found[_VALUES] += value.values() if isinstance(value, dict) else value
        return {key: _Values(values) for key, values in found.items()}

    def inside(self, key: str | int) -> "Shapes":
        return {self._members[key]} if key in self._members else set()


class _Made:
    """A value that the expression builds."""

    def __init__(self, weight: int, lengths: tuple[int, ...], members: "Shapes") -> None:
        self.weight, self.lengths, self._members = weight, lengths, members

    def inside(self, key: str | int) -> "Shapes":
        return self._members


Shapes = set[_Values | _Made]  # a value is like one of these; none stands for a number or a truth


def cost_of(program: bytes, facts: Json) -> int:
    """`program` is a serialized expression: a cel.expr.CheckedExpr within an Any."""
    meter, checked = _Meter(), _fields(_fields(program)[2][0])
    scope: dict[str, Shapes] = {name: {_Values([value])} for name, value in facts.items()}
    result = meter.of(checked[4][0], scope | {f".{name}": each for name, each in scope.items()}, 1)
    return meter.cost + 5 * _weight(result)  # it is copied into Python


class _Meter:
    def __init__(self) -> None:
        self.cost = 0

    def of(self, expression: bytes, scope: dict[str, Shapes], times: int) -> Shapes:
        self.cost += times * _NODE
        kind, node = next(
            (kind, _fields(data)) for kind, (data, *_) in _fields(expression).items() if kind >= _CONSTANT
        )
        if kind == _CONSTANT:
            return {_Values([text.decode(errors="replace")]) for text in node[6] + node[7]}
        if kind == _NAME:
            return scope.get(node[1][0].decode(), set())
        if kind == _SELECT:
            found = _inside(self.of(node[1][0], scope, times), node[2][0].decode())
            return set() if node[3] else found  # has()
        if kind == _CALL:
            cost, result = _call(node[2][0].decode(), [self.of(each, scope, times) for each in node[1] + node[3]])
            self.cost += times * cost
            return result
        if kind == _LOOP:
            return self._loop(node, scope, times)
        parts = node[1] if kind == _LIST else [part for each in map(_fields, node[2]) for part in each[3] + each[4]]
        members = [self.of(each, scope, times) for each in parts]
        lengths, any_member = (0, len(parts), 0) if kind == _LIST else (0, 0, len(node[2])), set().union(*members)
        made = _Made(sum(_ITEM + _weight(each) for each in members), lengths, any_member)
        return {made, *any_member} if kind == _MAP and node[1] else {made}  # a message may only wrap its field

    def _loop(self, node: dict[int, list[Any]], scope: dict[str, Shapes], times: int) -> Shapes:
        (variable,), (over,), (so_far,), (step,) = node[1], node[2], node[3], node[6]
        items = self.of(over, scope, times)
        count = min(max(_lengths(items)[1:]), _MOST_ITERATIONS)
        scope = scope | {variable.decode(): _inside(items, _ITEMS), so_far.decode(): set()}
        added = self.of(step, scope, iterations := min(times * count, _MOST_ITERATIONS))
        self.cost += times * _lengths(items)[2] * _ITEM  # a map's keys are listed first
        if not _lengths(added)[1]:
            return set()
        self.cost += iterations * count * _ITEM // 2  # `map` and `filter` copy their list for each item
        return {_Made(count * _weight(added), (0, count, 0), _inside(added, _ITEMS))}


def _call(function: str, arguments: list[Shapes]) -> tuple[int, Shapes]:
    """Its cost, and its result."""
    match function, arguments:
        case "_&&_" | "_||_" | "!_" | "_-_" | "-_" | "_*_" | "_/_" | "_%_" | "type", _:
            return 0, set()
        case "_?_:_", [_, one, other]:
            return 0, one | other
        case "dyn", [value]:
            return 0, value
        case "_[_]", [holder, key]:
            names = [each.values[0] for each in key if isinstance(each, _Values) and len(each.values) == 1]
            named = len(key) == len(names) == 1 and isinstance(names[0], str)
            return _weight(key), _inside(holder, names[0] if named else _VALUES)
        case "_==_" | "_!=_" | "_<_" | "_<=_" | "_>_" | "_>=_" | "startsWith" | "endsWith", [one, other]:
            return (min(_weight(one), _weight(other)) if one and other else 0), set()
        case "@in", [wanted, among]:
            return _weight(wanted) + _lengths(among)[1] * (_COMPARISON + _weight(wanted)), set()
        case "size", [value]:
            return 3 * _lengths(value)[0], set()
        case "_+_", [one, other]:
            text, items, _ = map(sum, zip(_lengths(one), _lengths(other), strict=True))
            joined = _Made(_weight(one) + _weight(other), (text, items, 0), _inside(one | other, _ITEMS))
            return 4 * text + _ITEM * items, {joined}
        case "contains", [text, part]:
            return _weight(text) * (2 + _weight(part) // 100), set()
        case "matches", [text, patterns]:  # the library compiles the pattern each time
            size = max(map(_pattern_size, patterns), default=0)
            return size * (_INSTRUCTION + 2 * _weight(text)), set()
    weight = sum(map(_weight, arguments))
    return _FUNCTION + 4 * weight, {_Made(weight + 30, (weight + 30, 0, 0), set())}  # a conversion, or part of a time


def _pattern_size(patterns: _Values | _Made) -> int:
    if isinstance(patterns, _Made):
        return 30 * patterns.weight
    return max((_instructions(each) for each in patterns.values if isinstance(each, str)), default=0)


@lru_cache(maxsize=1024)
def _instructions(pattern: str) -> int:
    """A count repeats what it follows, and a Unicode class is very large."""
    size, repeats = 5, []
    for atom, least, most in _ATOM.findall(pattern[:4000]):
        count = max(1, int(most or least or 1))
        size += (1 + 1500 * atom.lower().count("\\p")) * (1 if atom == ")" else count)
        repeats += [count] * (atom == ")")
    return (size + 30 * len(pattern[4000:])) * min(1000, math.prod(repeats))


def _weight(shapes: Shapes) -> int:
    return max((each.weight for each in shapes), default=0)


def _lengths(shapes: Shapes) -> tuple[int, ...]:
    return tuple(map(max, zip((0, 0, 0), *(each.lengths for each in shapes), strict=True)))


def _inside(shapes: Shapes, key: str | int) -> Shapes:
    return {inner for each in shapes for inner in each.inside(key)}


@lru_cache(maxsize=65_536)
def _fields(message: bytes) -> dict[int, list[Any]]:
    """By number, since the library has no Python classes for its syntax tree."""
    fields: dict[int, list[Any]] = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields
