"""The OpenAPI document, made from the table of routes."""

import inspect
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from heptad.core.values import Json
from heptad.gateway.routing import PARAMETER, ErrorReply, Route

_JSON = "application/json"
_NOTHING: Json = {"type": "null"}


def document(routes: Sequence[Route]) -> Json:
    kinds = list({kind: None for route in routes for kind in (route.request, route.reply, ErrorReply) if kind})
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(kinds, schemas, strict=True))
    paths: dict[str, Json] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schema_of, components)
    whole = {
        "openapi": "3.1.0",
        "info": {"title": "Heptad", "version": version("heptad")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }
    return dict(_portable(whole))


def _operation(route: Route, schema_of: dict[Any, Json], components: Json) -> Json:
    summary, _, description = (inspect.getdoc(route.handler) or "").partition("\n\n")
    content = {_JSON: {"schema": schema_of[route.reply]}} if route.reply else {}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in PARAMETER.findall(route.path)
    ]
    operation: Json = {
        "operationId": route.handler.__name__,
        "tags": [route.handler.__module__.rpartition(".")[2]],
        "summary": summary,
        "description": description,
        "security": [{"key": [route.role]}] if route.role else [],
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done.", "content": content | {media: {} for media in route.media}},
            "default": {"description": "Refused.", "content": {_JSON: {"schema": schema_of[ErrorReply]}}},
        },
    }
    if route.request:
        fields = components[schema_of[route.request]["$ref"].rpartition("/")[2]]
        required = fields.get("required", ())
        if route.has_body:
            body = {_JSON: {"schema": schema_of[route.request]}}
            operation["requestBody"] = {"required": bool(required), "content": body}
        else:
            parameters += [
                {"name": name, "in": "query", "required": name in required, "schema": _never_null(schema)}
                for name, schema in fields["properties"].items()
            ]
    return operation


def _never_null(schema: Json) -> Json:
    """A query string can only leave a parameter out."""
    return {"anyOf": [each for each in schema["anyOf"] if each != _NOTHING]} if "anyOf" in schema else schema


def _portable(value: Any) -> Any:
    """Python writes the very end of a text as \\Z, and JSON Schema as $."""
    if isinstance(value, dict):
        return {
            name: inner.replace(r"\Z", "$") if name == "pattern" and isinstance(inner, str) else _portable(inner)
            for name, inner in value.items()
        }
    return [_portable(inner) for inner in value] if isinstance(value, list) else value
