"""Draft contracts from an OpenAPI 3 file. What an operation does to the world is left for a person to say."""

import os
import re
from typing import Any

from heptad.core.schema import subschemas
from heptad.core.values import Json
from heptad.errors import DefinitionError
from heptad.tools.describe import referred
from heptad.tools.options import valid_name
from heptad.tools.results import plain
from heptad.tools.sources.contract_file import read_mapping
from heptad.tools.sources.http import METHODS

_HEADING = """\
# Draft contracts. Delete the entries that the agent should not have, and fill in each effect:
#   read        changes nothing
#   idempotent  may be repeated under the same Idempotency-Key
#   write       must run at most once
"""
_NOT_FOR_THE_MODEL = ("accept", "content-type", "authorization", "idempotency-key")
_NOISE = ("example", "examples", "xml", "externalDocs", "discriminator")


class _Unsupported(Exception):
    pass


def openapi_draft(path: str | os.PathLike[str]) -> str:
    """YAML for `load_tools`, which refuses it until every entry has an effect."""
    import yaml

    document = read_mapping(path)
    if not str(document.get("openapi", "")).startswith("3"):
        raise DefinitionError(f"{path} is not an OpenAPI 3 file: convert it first if it is Swagger 2")
    entries: dict[str, Json] = {}
    notes = []
    for route, item in (document.get("paths") or {}).items():
        for method in METHODS:
            try:
                if method.lower() in (operations := _resolved(item, document)):
                    entry = _entry(route, method, operations, document)
                    if entry["name"] in entries:
                        entry["name"] = f"{entry['name'][:58]}_{len(entries)}"
                    entries[entry["name"]] = entry
            except _Unsupported as reason:
                notes.append(" ".join(f"# Left out {method} {route}: {reason}".split()) + "\n")
            except (AttributeError, KeyError, TypeError) as error:
                raise DefinitionError(f"{path}: {method} {route} is not valid OpenAPI ({error!r})") from None
    draft = {"base_url": _base_url(document), "tools": list(entries.values())}
    return _HEADING + "".join(notes) + yaml.safe_dump(plain(draft), sort_keys=False, allow_unicode=True, width=120)


def _entry(route: str, method: str, item: Json, document: Json) -> Json:
    operation = item[method.lower()]
    said = dict.fromkeys(text.strip() for field in ("summary", "description") if (text := operation.get(field)))
    entry: Json = {
        "name": valid_name(operation.get("operationId") or f"{method.lower()}_{re.sub('[{}]', '', route).strip('/')}"),
        "description": "\n".join(said) or None,
        "effect": None,
        "method": method,
        "url": route,
    }
    fields: Json = {}
    required, query, headers = [], [], _credentials(operation, document)
    listed = [_resolved(each, document) for each in (*item.get("parameters", ()), *operation.get("parameters", ()))]
    for parameter in {(each["name"], each["in"]): each for each in listed}.values():
        name, place = parameter["name"], parameter["in"]
        if place == "cookie" or (place == "header" and (name.lower() in _NOT_FOR_THE_MODEL or name in headers)):
            continue
        if name in fields:
            raise _Unsupported(f"it has two parameters named {name}")
        about = {"description": parameter["description"]} if "description" in parameter else {}
        fields[name] = parameter.get("schema", {"type": "string"}) | about
        if parameter.get("required") or place == "path":
            required.append(name)
        if place == "header":
            headers[name] = f"{{{name}}}"
        elif place == "query":
            query.append(name)

    if request := _resolved(operation.get("requestBody"), document):
        if (body := _json_schema(request)) is None:
            raise _Unsupported("its body is not JSON")
        inner = _resolved(body, document)
        own = inner.get("properties", {})
        is_plain = own and not inner.keys() & {"allOf", "anyOf", "oneOf"} and not own.keys() & fields.keys()
        if is_plain and method in ("POST", "PUT", "PATCH"):
            fields |= {
                name: field for name, field in own.items() if not (isinstance(field, dict) and field.get("readOnly"))
            }
            required += [name for name in inner.get("required", ()) if name in fields]
        else:
            entry["body"] = name = "request_body" if "body" in fields else "body"
            fields[name] = body
            required += [name] if request.get("required") else []
        if query:
            entry["query"] = query
    elif query and method in ("POST", "PUT", "PATCH"):
        entry["query"] = query
    if headers:
        entry["headers"] = headers
    entry["input_schema"] = _standalone({"type": "object", "properties": fields, "required": required}, document)

    successes = [each for status, each in operation.get("responses", {}).items() if status.startswith("2")]
    if len(successes) == 1 and (result := _json_schema(_resolved(successes[0], document))):
        entry["output_schema"] = _standalone(result, document)
    return entry


def _json_schema(message: Json) -> Json | None:
    return next((media.get("schema", {}) for kind, media in message.get("content", {}).items() if "json" in kind), None)


def _resolved(part: Any, document: Json) -> Json:
    for _ in range(20):
        if not isinstance(part, dict) or "$ref" not in part:
            return part if isinstance(part, dict) else {}
        part = _target(part["$ref"], document)
    raise _Unsupported("its references go round in a circle")


def _target(reference: str, document: Json) -> Any:
    if (target := referred(reference, document)) is None:
        raise _Unsupported(f"{reference} is not in this file")
    return target


def _standalone(schema: Json, document: Json) -> Json:
    """A copy in JSON Schema 2020-12 that carries what it refers to."""
    names: dict[str, str] = {}
    definitions: Json = {}
    root: Json = plain(schema)
    waiting = [root]
    while waiting:
        for part in subschemas(waiting.pop()):
            _modernise(part)
            if reference := part.get("$ref"):
                if reference not in names:
                    name = valid_name(reference.rpartition("/")[2])
                    names[reference] = f"{name}_{len(names)}" if name in definitions else name
                    definitions[names[reference]] = plain(_target(reference, document))
                    waiting.append(definitions[names[reference]])
                part["$ref"] = f"#/$defs/{names[reference]}"
    return root | {"$defs": definitions} if definitions else root


def _modernise(schema: Json) -> None:
    """OpenAPI 3.0 has its own words for a few things."""
    for keyword in _NOISE:
        schema.pop(keyword, None)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if schema.pop("nullable", False):
        rest = dict(schema)
        schema.clear()
        schema["anyOf"] = [rest, {"type": "null"}]


def _credentials(operation: Json, document: Json) -> Json:
    """Headers for the first way of signing in, read from variables named after its schemes."""
    schemes = document.get("components", {}).get("securitySchemes", {})
    headers = {}
    for name in next(iter(operation.get("security", document.get("security")) or ()), ()):
        scheme, variable = _resolved(schemes.get(name), document), re.sub(r"\W", "_", name).upper()
        if scheme.get("type") != "apiKey":
            headers["Authorization"] = {"secret": variable, "prefix": f"{scheme.get('scheme', 'bearer').title()} "}
        elif scheme.get("in") == "header":
            headers[scheme["name"]] = {"secret": variable}
        else:
            raise _Unsupported(f"its key goes in the {scheme.get('in')}, and only a header can hold a secret")
    return headers


def _base_url(document: Json) -> str | None:
    server: Json = next(iter(document.get("servers") or ()), {})
    url: str = server.get("url", "")
    for name, variable in server.get("variables", {}).items():
        url = url.replace(f"{{{name}}}", str(variable.get("default", "")))
    return url if url.startswith(("http://", "https://")) else None
