"""Whether a tool's new contract can serve those who knew the old one. When in doubt, it cannot."""

from collections.abc import Iterator
from typing import Any

from heptad.core.definition import Contract
from heptad.core.schema import checker
from heptad.core.values import Json, digest
from heptad.errors import DefinitionError
from heptad.tools.describe import referred

_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_MUST_BE_EQUAL = (
    *("pattern", "format", "multipleOf", "uniqueItems", "allOf", "not", "if", "then", "else", "prefixItems"),
    *("contains", "minContains", "maxContains", "additionalItems", "unevaluatedItems", "unevaluatedProperties"),
    *("patternProperties", "propertyNames", "dependentRequired", "dependentSchemas", "dependencies"),
    *("$ref", "$dynamicRef"),
)
_ANNOTATIONS = ("description", "title", "default", "examples", "$defs", "definitions", "$schema", "discriminator")


def incompatibility(old: Contract, new: Contract) -> str | None:
    """The first change that could break a call written for `old`, or a reader of its result."""
    if old.effect != new.effect:
        return f"its effect changed from {old.effect} to {new.effect}"
    if problem := _Comparison(old.input_schema, new.input_schema, results=False).first():
        return problem
    if old.output_schema is None:
        return None
    return _Comparison(new.output_schema or {}, old.output_schema, results=True).first()


class _Comparison:
    """Checks that whatever one schema allows to be sent, the other accepts.

    Arguments are sent by the old schema and accepted by the new; results are the other way round.
    """

    def __init__(self, sent: Json, accepted: Json, results: bool) -> None:
        self.sent_root, self.accepted_root, self.results = sent, accepted, results
        self.under_way: set[str] = set()

    def first(self) -> str | None:
        if self.sent_root == self.accepted_root:
            return None
        return next(self._problems(self.sent_root, self.accepted_root, ""), None)

    def _problems(self, sent: Any, accepted: Any, path: str) -> Iterator[str]:
        pair = digest([sent, accepted])
        if pair in self.under_way or sent is False:  # a recursive type is as good as the rest of it
            return
        self.under_way.add(pair)
        problems = list(self._compare(_flat(sent, self.sent_root), _flat(accepted, self.accepted_root), path))
        self.under_way.remove(pair)
        yield from problems

    def _compare(self, sent: Json, accepted: Json, path: str) -> Iterator[str]:
        if _bare(sent) == _bare(accepted) and self._same_targets(_bare(sent)):
            return
        if choices := _choices(sent):
            for choice in choices:
                yield from self._problems(choice, accepted, path)
        elif choices := _choices(accepted):
            tries = [list(self._problems(sent, choice, path)) for choice in choices]
            if all(tries):
                yield from min(tries, key=lambda problems: "type" in problems[0])
        elif (values := [sent["const"]] if "const" in sent else sent.get("enum")) is not None:
            yield from self._lost_values(values, accepted, path)
        else:
            yield from self._changed_rules(sent, accepted, path)
            if sent.get("type", "object") == "object":
                yield from self._changed_fields(sent, accepted, path)
            if sent.get("type", "array") == "array" and "items" in accepted:
                yield from self._problems(sent.get("items", {}), accepted["items"], f"{path}[]")

    def _lost_values(self, values: list[Any], accepted: Json, path: str) -> Iterator[str]:
        definitions = {key: self.accepted_root[key] for key in ("$defs", "definitions") if key in self.accepted_root}
        try:
            check = checker(accepted | definitions)
        except DefinitionError:
            yield f"{self._name(path)} changed"
            return
        for value in values:
            if check(value):
                yield f"{self._name(path)} {'can now be' if self.results else 'can no longer be'} {value!r}"

    def _changed_rules(self, sent: Json, accepted: Json, path: str) -> Iterator[str]:
        name, kind, wanted = self._name(path), sent.get("type"), accepted.get("type")
        if wanted is not None and kind != wanted and (kind, wanted) != ("integer", "number"):
            yield f"{name} changed its type"
        if "enum" in accepted or "const" in accepted:
            yield f"{name} {'is no longer' if self.results else 'is now'} limited to listed values"
        for rule, limit in accepted.items():
            if (
                (rule in _LOWER_BOUNDS and (rule not in sent or sent[rule] < limit))
                or (rule in _UPPER_BOUNDS and (rule not in sent or sent[rule] > limit))
                or (rule in _MUST_BE_EQUAL and (sent.get(rule) != limit or not self._same_targets(limit)))
            ):
                yield f"{name} changed its {rule}"

    def _changed_fields(self, sent: Json, accepted: Json, path: str) -> Iterator[str]:
        sent_fields, accepted_fields = sent.get("properties", {}), accepted.get("properties", {})
        old, new = (accepted_fields, sent_fields) if self.results else (sent_fields, accepted_fields)
        for field in old:
            inner = f"{path}.{field}"
            if field in new:
                yield from self._problems(sent_fields[field], accepted_fields[field], inner)
            else:
                yield f"{self._name(inner)} was removed"
        for field in accepted.get("required", ()):
            if field not in sent.get("required", ()):
                yield f"{self._name(f'{path}.{field}')} {'may now be missing' if self.results else 'is now required'}"
        others = accepted.get("additionalProperties", True)
        if isinstance(others, dict):
            yield from self._problems(sent.get("additionalProperties", {}), others, f"{path}.*")
        elif not (others or self.results or sent.get("additionalProperties") is False):
            yield f"{self._name(path)} no longer takes unlisted fields"

    def _same_targets(self, part: Any, seen: frozenset[str] = frozenset()) -> bool:
        """Whether the references in a piece that both schemas share also mean the same in both."""
        if isinstance(part, list):
            return all(self._same_targets(inner, seen) for inner in part)
        if not isinstance(part, dict):
            return True
        if isinstance(reference := part.get("$ref"), str) and reference not in seen:
            target = referred(reference, self.sent_root)
            if target is None or digest(target) != digest(referred(reference, self.accepted_root)):
                return False
            if not self._same_targets(target, seen | {reference}):
                return False
        return self._same_targets(list(part.values()), seen)

    def _name(self, path: str) -> str:
        if not path:
            return "the result" if self.results else "the input"
        return f"{'result field' if self.results else 'parameter'} {path.removeprefix('.')}"


def _flat(schema: Any, root: Json) -> Json:
    """A schema as a dict, with its reference followed."""
    if not isinstance(schema, dict):
        return {} if schema is True else {"not": {}} if schema is False else {"prefixItems": schema}
    for _ in range(20):  # references can go round in a circle
        target = referred(schema["$ref"], root) if "$ref" in schema else None
        rest = {key: value for key, value in _bare(schema).items() if key != "$ref"}
        if not isinstance(target, dict) or rest.keys() & target.keys():
            break
        schema = target | rest
    flat: Json = schema
    return flat


def _bare(schema: Json) -> Json:
    return {key: value for key, value in schema.items() if key not in _ANNOTATIONS}


def _choices(schema: Json) -> list[Any]:
    """The alternatives that a schema offers, each with the rules that they share."""
    if isinstance(schema.get("type"), list):
        return [schema | {"type": kind} for kind in schema["type"]]
    for keyword in ("anyOf", "oneOf"):
        if keyword in schema:
            shared = {key: value for key, value in _bare(schema).items() if key != keyword}
            return [_both(shared, choice) for choice in schema[keyword]]
    return []


def _both(shared: Json, choice: Any) -> Any:
    if not shared:
        return choice
    if isinstance(choice, dict) and not shared.keys() & choice.keys():
        return shared | choice
    return shared | {"allOf": [*shared.get("allOf", ()), choice]}
