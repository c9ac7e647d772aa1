"""The one expression language: CEL, which has no side effects and a budget of about 100 ms."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec
from cel_expr_python import cel

from heptad.core.values import Json, as_text
from heptad.errors import DefinitionError

OF_RUN = ("user", "context", "goal", "today", "role", "results", "calls", "steps", "findings")
BEFORE_CALL = (*OF_RUN, "tool", "args")
AFTER_CALL = (*BEFORE_CALL, "result", "error", "attempt")

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_TEXT = re.compile(_QUOTED)
_INDEX = re.compile(r"""(?<=\w)\[(['"])(\w+)\1\]""")
_PATH = re.compile(r"(?<![\w.])[A-Za-z_]\w*+(?:\.\w++(?!\())*")  # a name before a bracket is a method, not a field
_LOOP = re.compile(r"\b(?:all|exists|exists_one|existsOne|map|filter)[\s(]+(\w+)")
_SIMPLE_MATCH = re.compile(r"""\.matches\(r?(['"])(?:[^'"{\\]|\\[\\dswDSW.](?![pP])){0,100}\1\)""")  # quick to compile
_MAY_MULTIPLY = re.compile(r"\b(?:all|exists|exists_one|existsOne|map|filter|matches)\b")
_BUDGET = 100_000_000  # about as many nanoseconds
MAX_GROWTH = 100
_NUL = "\U0010fffe"  # no character, so it can stand in for one
_PLACEHOLDER = re.compile(rf"""\$\{{((?:[^{{}}'"]|{_QUOTED}|\{{(?:[^{{}}'"]|{_QUOTED})*+\}})++)\}}""")


@lru_cache(maxsize=4096)
def _program(source: str, names: tuple[str, ...]) -> Any:
    try:
        return _environment(names).compile(source)
    except RuntimeError as error:
        cause = str(error).removeprefix("INVALID_ARGUMENT: ERROR: <input>:").splitlines()[0]
        raise DefinitionError(f"Mend {source!r}: {cause}. It may use {', '.join(names)}.") from None


@lru_cache
def _environment(names: tuple[str, ...]) -> Any:
    return cel.NewEnv(variables=dict.fromkeys(names, cel.Type.DYN))


@lru_cache(maxsize=4096)
def compiled(source: str, names: tuple[str, ...]) -> Any:
    expression = _program(source, names)
    if expression.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
        raise DefinitionError(f"The condition {source!r} must be true or false. Compare it with something.")
    return expression


def holds(source: str, facts: Json) -> bool | None:
    """None when it cannot be told, as with a missing field. Each caller then takes its own safe side."""
    expression = compiled(source, tuple(facts))
    try:
        verdict = expression.eval(data=_data_for(source, facts)[0]).value()
    except (RuntimeError, OverflowError, ValueError):
        return None
    return verdict if isinstance(verdict, bool) else None


def value_of(source: str, facts: Json) -> Any:
    """Raises ValueError when the expression has no value, or none that JSON can hold."""
    try:
        data, has_nul = _data_for(source, facts)
        result = _program(source, tuple(facts)).eval(data=data)
        if result.type() == cel.Type.ERROR:
            raise ValueError(str(result.value()).partition(": ")[2])
        value = msgspec.to_builtins(result.plain_value(), str_keys=True)
        return _replaced(value, _NUL, "\0") if has_nul else value
    except (RuntimeError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{source} has no value: {error}") from None


def _data_for(source: str, facts: Json) -> tuple[Json, bool]:
    """Those that it names, and whether they had a NUL. Raises ValueError if it could take too long on them."""
    named = {name: value for name, value in facts.items() if name in source}
    data = msgspec.json.encode(named)
    if len(source) * len(data) > _BUDGET // 100 or _MAY_MULTIPLY.search(source):
        from heptad.core.condition_cost import cost_of  # protobuf is slow to import

        if cost_of(_serialized(source, tuple(facts)), named) > _BUDGET:
            raise ValueError("it could take over 100 ms on values of this size. Loop over less, or use a tool")
    # The library ends a text at its first NUL, so "mine\0theirs" would pass for "mine".
    return (_replaced(named, "\0", _NUL), True) if b"\\u0000" in data else (named, False)


@lru_cache(maxsize=4096)
def _serialized(source: str, names: tuple[str, ...]) -> bytes:
    return bytes(_program(source, names).serialize())


def _replaced(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {_replaced(key, old, new): _replaced(inner, old, new) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_replaced(inner, old, new) for inner in value]
    return value.replace(old, new) if isinstance(value, str) else value


def render(template: Any, facts: Json) -> Any:
    """Fill in each `${...}` of some JSON data. A text that is one expression and nothing else keeps its type.

    What an expression gives is never searched for more, so users' text stays text.
    """
    if isinstance(template, dict):
        return {name: render(value, facts) for name, value in template.items()}
    if isinstance(template, list | tuple):
        return [render(value, facts) for value in template]
    if not isinstance(template, str):
        return template
    parts = _PLACEHOLDER.split(template)
    if len(parts) == 3 and not parts[0] and not parts[2]:
        return value_of(parts[1], facts)
    return "".join(as_text(value_of(part, facts)) if index % 2 else part for index, part in enumerate(parts))


def expressions_in(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        parts = _PLACEHOLDER.split(template)
        if any("${" in text for text in parts[::2]):
            raise DefinitionError(f"a `${{` in {template[:200]!r} is never closed")
        yield from parts[1::2]
    elif isinstance(template, dict | list | tuple):
        for value in template.values() if isinstance(template, dict) else template:
            yield from expressions_in(value)


@lru_cache(maxsize=4096)
def paths_named(source: str) -> tuple[tuple[str, ...], ...]:
    """Each name in an expression with the fields read from it, such as ("results", "get_order", "status")."""
    bare = _TEXT.sub("''", _INDEX.sub(r".\2", source))
    return tuple(tuple(path.split(".")) for path in _PATH.findall(bare))


@lru_cache(maxsize=4096)
def fields_named(source: str, name: str) -> frozenset[str]:
    return frozenset(path[1] for path in paths_named(source) if path[0] == name and len(path) > 1)


@lru_cache(maxsize=4096)
def names(source: str, name: str) -> bool:
    return any(path[0] == name for path in paths_named(source))


def vet_growth(source: str) -> None:
    """For a caller's or a model's expression. Each loop such as `map(a, a + a)` can multiply a value's size."""
    if re.search(r"//.*[\r\n]", source):
        raise DefinitionError(f"Mend {source[:200]!r}: leave out the comment.")
    uses = Counter(re.findall(r"\w+", source))
    loops = Counter(_LOOP.findall(source)).items()
    if len(re.findall(r"\bmatches\b[\s)]*\(", source)) > (0 if loops else len(_SIMPLE_MATCH.findall(source))):
        raise DefinitionError(
            f"Mend {source[:200]!r}: here `matches` takes a quoted pattern of up to 100 characters, with no {{count}} "
            "or \\p, outside any loop. Or use contains, startsWith or endsWith."
        )
    if math.prod(max(1, uses[variable] / count - 1) ** min(count, 50) for variable, count in loops) > MAX_GROWTH:
        raise DefinitionError(f"Mend {source[:200]!r}: its loops use their variables too often. Split it in several.")


def vet(source: str, declared: Mapping[str, Json | None], condition: bool = True) -> None:
    """Refuse an expression that names anything but these, or a field that their JSON Schemas do not have."""
    (compiled if condition else _program)(source, tuple(declared))
    for name, *fields in paths_named(source):
        schema = declared.get(name)
        for depth, field in enumerate(fields):
            if not isinstance(schema, dict) or "properties" not in schema or schema.get("additionalProperties"):
                break
            if field not in schema["properties"]:
                owner, known = ".".join((name, *fields[:depth])), ", ".join(schema["properties"]) or "no fields"
                raise DefinitionError(f"Mend {source!r}: there is no {owner}.{field}. {owner} has {known}.")
            schema = schema["properties"][field]
