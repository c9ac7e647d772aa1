"""JSON Schema checks, with messages that a model can act on. A `$ref` is never fetched."""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import islice
from typing import Any

import jsonschema_rs
import msgspec
from jsonschema_rs import ValidationError, ValidationErrorKind

from heptad.core.values import Json
from heptad.errors import DefinitionError

Schema = Json | bool
Checker = Callable[[Any], str | None]

MAX_PROBLEMS = 3
MAX_PROBLEM_CHARS = 400
MAX_QUOTED_CHARS = 60

_SMALL_CHARS = 20_000
_ONE_SCHEMA = (
    *("additionalItems", "additionalProperties", "contains", "else", "if", "items", "not", "propertyNames", "then"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_LISTED_SCHEMAS = ("allOf", "anyOf", "items", "oneOf", "prefixItems")
_NAMED_SCHEMAS = ("$defs", "definitions", "dependentSchemas", "patternProperties", "properties")


def checker(schema: Schema, sensitive: Collection[str] = (), documents: Mapping[str, Schema] | None = None) -> Checker:
    """Compile a check that gives None, or what is wrong. `documents` are those that a `$ref` may name, by URI."""
    validator = _compile(schema, documents)

    def check(value: Any) -> str | None:
        try:
            if validator.is_valid(value):
                return None
            if len(repr(value)) > _SMALL_CHARS:
                validator.validate(value)  # stops at the first problem, where iter_errors gathers them all
            errors = list(islice(validator.iter_errors(value), MAX_PROBLEMS))
        except ValidationError as first:
            errors = [first]
        except ValueError as error:
            return "holds text that is not valid Unicode" if isinstance(error, UnicodeError) else f"not JSON: {error}"
        return "; ".join(_explain(error, schema, sensitive) for error in errors)

    return check


def vet(schema: Schema, documents: Mapping[str, Schema] | None = None) -> None:
    """Raise DefinitionError unless this is a valid schema whose references all resolve."""
    import jsonschema  # takes 0.1 s, so only those who register a schema of their own pay for it

    if not isinstance(schema, dict | bool):
        raise DefinitionError(f"a JSON Schema must be a dict, not {type(schema).__name__}")
    draft: Any = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        draft.check_schema(schema, format_checker=None)  # Python's regular expressions are not JSON Schema's
    except jsonschema.SchemaError as error:
        raise DefinitionError(f"invalid JSON Schema at {error.json_path}: {_clip(error.message)}") from None
    _compile(schema, documents)


def subschemas(schema: Any) -> Iterator[Json]:
    """A schema and all those written inside it. A property that is merely named like a keyword is not mistaken."""
    if not isinstance(schema, dict):
        return
    yield schema
    for keyword, inner in schema.items():
        if keyword in _NAMED_SCHEMAS and isinstance(inner, dict):
            inner = list(inner.values())
        elif keyword in _ONE_SCHEMA and isinstance(inner, dict):
            inner = [inner]
        elif keyword not in _LISTED_SCHEMAS or not isinstance(inner, list):
            continue
        for each in inner:
            yield from subschemas(each)


def _compile(schema: Schema, documents: Mapping[str, Schema] | None) -> jsonschema_rs.Validator:
    def known(uri: str) -> Schema:  # takes the place of the library's own retriever, which reads files and URLs
        if not documents or uri not in documents:
            raise LookupError("it is not a known document")
        return documents[uri]

    try:
        return jsonschema_rs.validator_for(schema, retriever=known, validate_formats=False, mask="the value")
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        reason = _clip(str(error).partition("\n")[0])
        raise DefinitionError(
            f"invalid JSON Schema: {reason}. References are never fetched: put what they name under $defs."
        ) from None


def _explain(error: ValidationError, schema: Schema, sensitive: Collection[str]) -> str:
    error = _closest(error)
    path = error.instance_path
    hidden_at = next((depth for depth, step in enumerate(path) if step in sensitive), None)
    if hidden_at is not None:
        path = path[: hidden_at + 1]  # the keys inside a sensitive field are part of its value
    subject = _quote(error.instance) if hidden_at is None else "the value"

    match error.kind:
        case ValidationErrorKind.Enum(options):
            problem = f"{subject} is not one of {msgspec.json.encode(options).decode()}"
        case ValidationErrorKind.AdditionalProperties(_) if hidden_at is not None:
            problem = "the value has a field that is not allowed"
        case ValidationErrorKind.AdditionalProperties(unexpected):
            problem = f"unknown field {', '.join(map(_quote, unexpected[:5]))}{_known_fields(error, schema)}"
        case ValidationErrorKind.AnyOf(branches) | ValidationErrorKind.OneOfNotValid(branches):
            reasons = dict.fromkeys(branch[0].message.removeprefix("the value ") for branch in branches if branch)
            problem = f"{subject} fits no alternative: {', '.join(reasons)}"
        case _:
            problem = error.message.replace("the value", subject, 1)
    where = ".".join(str(step)[:MAX_QUOTED_CHARS] for step in path)
    return _clip(f"{where}: {problem}" if where else problem)


def _closest(error: ValidationError) -> ValidationError:
    """Where only one alternative has the value's type, as with an optional field, that one's complaint."""
    if isinstance(error.kind, ValidationErrorKind.AnyOf | ValidationErrorKind.OneOfNotValid):
        near = [
            branch[0]
            for branch in error.kind.context
            if branch and not any(e.kind.name == "type" and e.instance_path == error.instance_path for e in branch)
        ]
        if len(near) == 1:
            return _closest(near[0])
    return error


def _known_fields(error: ValidationError, schema: Any) -> str:
    try:
        for step in error.schema_path[:-1]:
            schema = schema[step]
        return f" (allowed: {', '.join(schema['properties']) or 'none'})"
    except (LookupError, TypeError):  # the rule is in another document, or lists no fields
        return ""


def _quote(value: Any) -> str:
    if isinstance(value, dict | list) or (isinstance(value, str) and len(value) > MAX_QUOTED_CHARS):
        return "the value"
    return msgspec.json.encode(value).decode()[: 2 * MAX_QUOTED_CHARS]


def _clip(text: str) -> str:
    return text if len(text) <= MAX_PROBLEM_CHARS else text[:MAX_PROBLEM_CHARS] + "…"
