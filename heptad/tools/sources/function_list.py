"""A JSON file of OpenAI function tools, as recordings and training data come with. It has no code and no effects."""

from pathlib import Path

import msgspec

from heptad.core.values import Json
from heptad.errors import BadRequest


class Declaration(msgspec.Struct):
    name: str
    description: str | None = None
    parameters: Json | None = None


class FunctionTool(msgspec.Struct):
    function: Declaration
    route: tuple[str, ...] = ()


def read_function_tools(path: Path) -> list[FunctionTool]:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=list[FunctionTool])
    except (OSError, UnicodeError, msgspec.MsgspecError, RecursionError) as error:
        raise BadRequest(
            f"{path} cannot be read: {error}. Give --tools a UTF-8 JSON list of OpenAI function tools."
        ) from None
