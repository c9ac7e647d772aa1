"""Turns whatever a tool returns into plain JSON data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

MAX_DEPTH = 64


def plain(value: Any, secrets: Sequence[str] = ()) -> Any:
    """A copy made of JSON's types alone, without the secrets. Raises if there can be none."""
    try:
        encoded = _encode(value)
    except UnicodeEncodeError:  # lone surrogates, as in a file name that is not UTF-8
        builtins = msgspec.to_builtins(value, enc_hook=_simpler)
        encoded = _encode(_map_text(builtins, lambda text: text.encode(errors="replace").decode()))
    data = _decode(encoded)
    if len(encoded) > 2 * MAX_DEPTH and encoded.count(b"[") + encoded.count(b"{") > MAX_DEPTH:
        _check_depth(data)
    if secrets and any(_encode(secret)[1:-1] in encoded for secret in secrets):
        from heptad.tools.redact import without  # only now, since every sandbox's start pays for this file's imports

        return _map_text(data, lambda text: without(text, secrets))
    return data


def _simpler(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range | type({}.keys()) | type({}.values()) | type({}.items())):
        return list(value)
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


_encode = msgspec.json.Encoder(enc_hook=_simpler).encode
_decode = msgspec.json.Decoder().decode


def _check_depth(data: Any) -> None:
    level = [data] if type(data) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) is dict or type(inner) is list
        ]
        if not level:
            return
    raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_map_text(key, change): _map_text(inner, change) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_map_text(inner, change) for inner in value]
    return value
