"""The words that the model reads about a tool."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from heptad.core.values import Json

MAX_ENUM_VALUES = 30
MAX_ENUMS = 20


def read_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """The description, and what is said of each parameter, in any of the usual styles."""
    text = inspect.cleandoc(docstring or "")
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    if not parsed.params:
        return text, {}
    description = (parsed.description or "").strip()
    if parsed.returns and parsed.returns.description:
        description += f"\nReturns: {parsed.returns.description}"
    return description, {
        each.arg_name: " ".join(each.description.split()) for each in parsed.params if each.description
    }


def full_description(description: str, output_schema: Json | None, errors: Mapping[str, str]) -> str:
    """Models are not sent the output schema or the error codes, so the description says what they mean."""
    lines = [description.strip()]
    if output_schema and (meanings := list(dict.fromkeys(_enums(output_schema, output_schema, "value", set())))):
        lines.append(f"In the result: {'; '.join(meanings[:MAX_ENUMS])}.")
    if errors:
        lines.append(f"Errors: {'; '.join(f'{code} ({meaning})' for code, meaning in errors.items())}.")
    return "\n".join(lines)


def _enums(schema: Any, root: Json, field: str, seen: set[tuple[str, str]], said: str = "") -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    said = " ".join(f"{said} {schema.get('description', '')}".split())
    if (reference := schema.get("$ref")) and (field, reference) not in seen:
        seen.add((field, reference))
        yield from _enums(referred(reference, root), root, field, seen, said)

    choices = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    labels = schema.get("x-enum-descriptions") or schema.get("x-enum-varnames")
    meanings = list(zip(schema.get("enum", ()), labels, strict=False)) if isinstance(labels, list) else []
    for choice in choices:
        if isinstance(choice, dict) and "const" in choice:
            meanings.append((choice["const"], choice.get("description") or choice.get("title")))
    if values := meanings or [(value, None) for value in schema.get("enum", ())]:
        listed = ", ".join(
            msgspec.json.encode(value).decode() + (f" = {meaning}" if meaning else "")
            for value, meaning in values[:MAX_ENUM_VALUES]
        )
        more = ", …" if len(values) > MAX_ENUM_VALUES else ""
        yield f"{field} is one of {listed}{more}" + (f" ({said})" if said else "")

    for inner in (*choices, schema.get("items"), schema.get("additionalProperties")):
        yield from _enums(inner, root, field, seen, said)
    for name, inner in schema.get("properties", {}).items():
        yield from _enums(inner, root, name, seen)


def referred(reference: str, root: Any) -> Any:
    """What a reference within one document points at, or None."""
    from urllib.parse import unquote

    if reference != "#" and not reference.startswith("#/"):
        return None
    for escaped in unquote(reference).split("/")[1:]:
        step = escaped.replace("~1", "/").replace("~0", "~")
        if isinstance(root, list) and step.isdecimal() and int(step) < len(root):
            root = root[int(step)]
        else:
            root = root.get(step) if isinstance(root, dict) else None
    return root
