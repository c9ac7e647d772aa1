"""JSON Schema from Python types. Importing this imports pydantic, so it waits until a tool is defined."""

import re
from typing import Any

import msgspec
from pydantic import ConfigDict, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, with_config
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import SchemaError, core_schema
from typing_extensions import TypedDict

from heptad.core.schema import subschemas
from heptad.core.values import Json, as_text
from heptad.errors import DefinitionError

_UNDESCRIBABLE = (PydanticUserError, PydanticUndefinedAnnotation, SchemaError)


class _WithEnumMeanings(GenerateJsonSchema):
    def enum_schema(self, schema: core_schema.EnumSchema) -> Json:
        described = super().enum_schema(schema)
        members = schema["members"]
        if any(member.name.lower() != re.sub(r"\W", "_", str(member.value)).lower() for member in members):
            meanings = ", ".join(
                f"{msgspec.json.encode(member.value, enc_hook=str).decode()} = {member.name.lower().replace('_', ' ')}"
                for member in members
            )
            described["description"] = f"{described.get('description', '')} {meanings}".strip()
        return described


def arguments_type(types: dict[str, Any]) -> Any:
    return with_config(ConfigDict(extra="forbid"))(TypedDict("Arguments", types))  # type: ignore[operator]


def schema_of(annotation: Any, mode: JsonSchemaMode) -> Json:
    try:
        schema = TypeAdapter(annotation).json_schema(mode=mode, schema_generator=_WithEnumMeanings)
    except _UNDESCRIBABLE as error:
        reason = str(error).partition("\n")[0].partition(". Set ")[0]
        raise DefinitionError(
            f"a type has no JSON form ({reason}). Use JSON's types, a dataclass or a pydantic model, "
            "and pass other objects as resources."
        ) from None
    for part in subschemas(schema):
        part.pop("title", None)
        if part.get("additionalProperties") is True:
            del part["additionalProperties"]
    copy: Json = msgspec.json.decode(as_text(schema))
    return copy
