"""What a function takes and gives, and the way from a model's arguments to its parameters."""

import contextlib
import inspect
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, NotRequired

import msgspec

from heptad.core.schema import checker, vet
from heptad.core.values import Json
from heptad.errors import DefinitionError
from heptad.tools.context import RunContext
from heptad.tools.failures import Failed, describe, refusal
from heptad.tools.results import plain

_EMPTY = inspect.Parameter.empty


@dataclass(frozen=True)
class Signature:
    """Hints are resolved here once, since a function that travels by value leaves behind what they name."""

    hints: dict[str, Any]  # of the parameters that the model fills
    defaults: dict[str, Any]
    returns: Any
    context_parameter: str | None
    takes_any: bool  # has **keywords
    is_async: bool
    converts: bool = True  # False when the schema was given
    guard: Any = None  # a given pydantic model, whose validators still have their say
    passed: frozenset[str] | None = None  # for a hook, the subset that it takes

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Signature":
        inner, bound = unwrapped(function)
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise DefinitionError("a tool gives one result, so it cannot be a generator: return a list")
        try:
            parameters = inspect.signature(function).parameters
            resolved = typing.get_type_hints(inner, include_extras=True)
        except (NameError, TypeError, ValueError) as error:
            raise DefinitionError(
                f"its signature cannot be read ({error}). Types in hints must be defined at module level, above it."
            ) from None

        hints, defaults, context_parameter, takes_any = {}, {}, None, False
        for name, parameter in parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise DefinitionError(f"arguments are passed by name, so `{parameter}` must be a named parameter")
            if parameter.kind is parameter.VAR_KEYWORD:
                takes_any = True
            elif _is_context(resolved.get(name)):
                context_parameter = name
            elif name == "ctx" and name not in resolved:
                raise DefinitionError("write `ctx: RunContext`, or the model would be asked to fill in ctx")
            elif name not in bound:  # what a partial has fixed is not the model's to change
                hints[name] = resolved.get(name, Any)
                if parameter.default is not _EMPTY:
                    defaults[name] = parameter.default
        is_async = inspect.iscoroutinefunction(inner)
        return cls(hints, defaults, resolved.get("return", Any), context_parameter, takes_any, is_async)

    def input_schema(self, descriptions: dict[str, str]) -> Json:
        from heptad.tools.hints import schema_of

        if self.takes_any:
            raise DefinitionError("**keywords tell the model nothing: name the parameters, or give input_schema=")
        schema = schema_of(self._arguments_type(), "validation")
        for name, described in schema["properties"].items():
            if name in descriptions:
                described.setdefault("description", descriptions[name])
            if (default := self.defaults.get(name)) is not None and not _is_field(default):
                with contextlib.suppress(Exception):  # a default need not have a JSON form
                    described["default"] = plain(default)
        checker(schema)  # a hint can hold a pattern that does not compile
        return schema

    def output_schema(self) -> Json | None:
        from heptad.tools.hints import schema_of

        try:
            return schema_of(self.returns, "serialization") or None
        except DefinitionError:  # such as a NumPy array, which has no schema but may well have a JSON form
            return None

    def with_schema(self, schema: Json, given: Any) -> "Signature":
        """For a function whose schema was given: it gets the arguments as they come."""
        if schema.get("type") != "object":
            raise DefinitionError('input_schema must have "type": "object", with a property for each argument')
        fields = schema.get("properties", {})
        if not self.takes_any and (extra := [name for name in fields if name not in self.hints]):
            raise DefinitionError(f"input_schema has {', '.join(extra)}, which the function does not take")
        if missing := [name for name in self.hints if name not in self.defaults and name not in fields]:
            raise DefinitionError(f"the function needs {', '.join(missing)}, which input_schema lacks")
        return replace(self, converts=False, guard=None if isinstance(given, dict) else given)

    def for_hook(self, hook: "Signature", fields: list[str]) -> "Signature":
        """A hook is sent all of its tool's arguments, and is given those that it names, converted as the tool's."""
        if unknown := [name for name in hook.hints if name not in fields and name not in hook.defaults]:
            raise DefinitionError(
                f"it takes {', '.join(unknown)}, but a hook can take only a RunContext and the tool's own "
                f"parameters: {', '.join(fields) or 'none'}. What the step gave is ctx.result."
            )
        passed = frozenset(fields if hook.takes_any else hook.hints)
        return replace(self, context_parameter=hook.context_parameter, is_async=hook.is_async, passed=passed)

    def converter(self) -> Callable[[Json], dict[str, Any]]:
        """Compile the step from checked arguments to keywords. It raises Failed when it refuses."""
        convert = validator(self._arguments_type(), "bad_arguments") if self.converts else self._unconverted()
        if (passed := self.passed) is None:
            return convert
        defaults = {name: default for name, default in self.defaults.items() if not _is_field(default)}
        return lambda arguments: {k: v for k, v in (defaults | convert(arguments)).items() if k in passed}

    def _unconverted(self) -> Callable[[Json], dict[str, Any]]:
        guard = validator(self.guard, "bad_arguments") if self.guard else None
        needed = self.hints.keys() - self.defaults.keys()

        def convert(arguments: Json) -> Any:
            if guard:
                guard(arguments)
            if missing := needed - arguments.keys():
                raise Failed(refusal("bad_arguments", f"missing: {', '.join(sorted(missing))}"))
            unknown = arguments.keys() & {self.context_parameter} if self.takes_any else arguments.keys() - self.hints
            if unknown:
                raise Failed(refusal("bad_arguments", f"unknown arguments: {', '.join(sorted(map(str, unknown)))}"))
            return plain(arguments)  # a copy, which the tool is free to change

        return convert

    def _arguments_type(self) -> Any:
        from heptad.tools.hints import arguments_type

        fields: dict[str, Any] = dict(self.hints)
        for name, default in self.defaults.items():
            fields[name] = Annotated[fields[name], default] if _is_field(default) else NotRequired[fields[name]]
        return arguments_type(fields)


def validator(annotation: Any, code: str) -> Callable[[Any], Any]:
    """Compile a conversion of JSON data to a type. It raises Failed, with this code, when it refuses."""
    from pydantic import TypeAdapter, ValidationError

    validate = TypeAdapter(annotation).validator.validate_json  # as JSON, so that strict models accept dates

    def convert(data: Any) -> Any:
        try:
            return validate(msgspec.json.encode(data))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:3])
            raise Failed(refusal(code, "; ".join(problem.removeprefix(": ") for problem in problems))) from None
        except Exception as error:  # pydantic passes on whatever else a validator raises
            raise Failed(refusal(code, describe(error))) from None

    return convert


def given_schema(given: Any, mode: typing.Literal["validation", "serialization"]) -> Json:
    """A schema that was given as a dict or as a type."""
    if isinstance(given, dict):
        vet(given)
        return given
    if not isinstance(given, type) and typing.get_origin(given) is None:
        raise DefinitionError(f"a schema is a dict or a pydantic model, not {type(given).__name__}")
    from heptad.tools.hints import schema_of

    schema = schema_of(given, mode)
    if mode == "validation":
        schema.setdefault("additionalProperties", False)
    return schema


def unwrapped(function: Callable[..., Any]) -> tuple[Callable[..., Any], set[str]]:
    """The function that holds the hints and the docstring, and the keywords that partials have fixed."""
    bound: set[str] = set()
    while isinstance(function, partial):
        bound |= function.keywords.keys()
        function = function.func
    if inspect.isroutine(function) or inspect.isclass(function) or hasattr(function, "__wrapped__"):
        return function, bound
    return type(function).__call__, bound


def _is_context(hint: Any) -> bool:
    origin = typing.get_origin(hint)
    if origin in (typing.Union, types.UnionType, Annotated):
        return any(_is_context(inner) for inner in typing.get_args(hint))
    return (origin or hint) is RunContext


def _is_field(default: Any) -> bool:
    return type(default).__name__ == "FieldInfo"
