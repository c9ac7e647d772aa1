"""An HTTP endpoint as a tool. Arguments are only ever text in the request: they cannot change its shape."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from heptad.core.definition import Effect
from heptad.core.values import Json, as_text
from heptad.errors import DefinitionError
from heptad.tools.context import RunContext
from heptad.tools.failures import Failed, refusal
from heptad.tools.function import AnyTool, tool
from heptad.tools.options import ToolOptions
from heptad.tools.resources import Secret
from heptad.tools.signature import given_schema

METHODS = ("GET", "HEAD", "DELETE", "POST", "PUT", "PATCH")
_WITH_BODY = ("POST", "PUT", "PATCH")
_SLOT = re.compile(r"\{([\w.-]+)\}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")
_KEY_CHARS = "".join(map(chr, range(33, 127)))
# What the standby shares with the tool. Approval and preconditions are settled before either is tried.
_FOR_STANDBY = (
    *("output_schema", "version", "timeout_s", "retry", "errors", "error_rule", "sensitive", "polling"),
    *("invalidates", "verify", "verify_that"),
)


def http_tool(
    name: str,
    description: str,
    *,
    effect: Effect,
    url: str,
    method: str = "GET",
    input_schema: Json | type | None = None,
    headers: Mapping[str, str | Secret] | None = None,
    query: Sequence[str] = (),
    body: str | None = None,
    standby_url: str | None = None,
    max_reply_bytes: int = 16 << 20,
    **options: Unpack[ToolOptions],
) -> AnyTool:
    """`{name}` in the URL or a header is filled by that argument.

    The other arguments are the JSON body of a POST, PUT or PATCH, and otherwise the query string. `query` names
    those that go in the query string regardless, and `body` names one that is the whole body.
    """
    try:
        timeout_s = options.get("timeout_s", 15.0)
        request = _Request(
            method.upper(), url, dict(headers or {}), tuple(query), body, effect, timeout_s, max_reply_bytes
        )
        input_schema = _closed(input_schema, request)
        schema = given_schema(input_schema, "validation")
        request.check(schema)
        standby = replace(request, url=_standby(url, standby_url)) if standby_url else None
        if standby:
            standby.check(schema)
        if standby and options.get("fallback"):
            raise DefinitionError("standby_url= is a fallback already: drop it or fallback=")
        if options.get("sandbox"):
            raise DefinitionError("an HTTP tool runs no code of yours, so there is nothing to sandbox")
    except DefinitionError as error:
        raise DefinitionError(f"tool {name}: {error}") from None

    def build(request: _Request, options: Mapping[str, Any]) -> AnyTool:
        secrets = {f"header {key}": value for key, value in request.headers.items() if isinstance(value, Secret)}
        resources = {**options.get("resources", {}), **secrets, "http transport": _transport}
        own: dict[str, Any] = {"resources": resources, "input_schema": input_schema}
        made = tool(request, effect=effect, name=name, description=description, **{**options, **own})
        request.sensitive = made.contract.sensitive
        return made

    if standby:
        hidden = build(standby, {option: value for option, value in options.items() if option in _FOR_STANDBY})
        hidden.contract = msgspec.structs.replace(hidden.contract, name=f"{name}.standby", offered=False)
        options["fallback"] = hidden
    return build(request, options)


@dataclass
class _Request:
    method: str
    url: str
    headers: dict[str, str | Secret]
    query: tuple[str, ...]
    body: str | None
    effect: Effect
    timeout_s: float
    max_reply_bytes: int
    sensitive: tuple[str, ...] = ()

    def slots(self) -> list[str]:
        templates = [self.url, *(value for value in self.headers.values() if isinstance(value, str))]
        return [slot for template in templates for slot in _SLOT.findall(template)]

    def check(self, schema: Json) -> None:
        if self.method not in METHODS:
            raise DefinitionError(f"method must be one of {', '.join(METHODS)}")
        if self.effect == "read" and self.method in ("PUT", "PATCH", "DELETE"):
            raise DefinitionError(f'a {self.method} changes something: say effect="idempotent" or "write"')
        if not re.fullmatch(r"https?://[^/?#{}\s]+([/?][^#\s]*)?", self.url):
            raise DefinitionError("url must be like https://host/path/{argument}, with no argument in the host")
        for name, value in self.headers.items():
            is_text = isinstance(value, str) and _HEADER_VALUE.fullmatch(value)
            if not _HEADER_NAME.fullmatch(name) or not (is_text or isinstance(value, Secret)):
                raise DefinitionError(f"header {name!r} must have a plain name, and ASCII text or a secret(...)")
        for name in (*self.slots(), *self.query, *([self.body] if self.body else [])):
            if name not in schema.get("properties", {}):
                raise DefinitionError(f"the request uses {name}, which input_schema lacks")
        for name in _SLOT.findall(self.url):
            if name not in schema.get("required", ()):
                raise DefinitionError(f"the URL cannot do without {name}: make it required in input_schema")
        if not isinstance(self.max_reply_bytes, int) or self.max_reply_bytes < 1:
            raise DefinitionError("max_reply_bytes must be a whole number above 0")

    async def __call__(self, /, heptad_context: RunContext, **arguments: Any) -> Any:
        from heptad.tools.sources.http_exchange import exchange

        slots = self.slots()
        rest = {name: value for name, value in arguments.items() if name not in slots}
        content = None
        if self.body:
            content = msgspec.json.encode(rest.pop(self.body)) if self.body in rest else None
        elif self.method in _WITH_BODY:
            content = msgspec.json.encode({name: rest.pop(name) for name in list(rest) if name not in self.query})
        return await exchange(
            heptad_context.resources["http transport"],
            self.method,
            self._url(arguments, rest),
            self._headers(arguments, heptad_context, has_body=content is not None),
            content,
            connect_s=self.timeout_s / 2,  # so that "never sent" is known before the caller gives up
            max_bytes=self.max_reply_bytes,
            sensitive=self.sensitive,
        )

    def _url(self, arguments: Json, rest: Json) -> str:
        path, _, fixed = self.url.partition("?")
        path = _SLOT.sub(lambda slot: _segment(slot[1], arguments[slot[1]]), path)
        fixed = _SLOT.sub(lambda slot: quote(as_text(arguments[slot[1]]), safe=""), fixed)
        pairs = [
            (name, as_text(each))
            for name, value in rest.items()
            for each in (value if isinstance(value, list) else [value])
            if each is not None
        ]
        query = "&".join(filter(None, [fixed, urlencode(pairs)]))
        return f"{path}?{query}" if query else path

    def _headers(self, arguments: Json, context: RunContext, has_body: bool) -> dict[str, str]:
        headers = {"accept": "application/json, */*;q=0.5", "user-agent": "heptad"}
        if has_body:
            headers["content-type"] = "application/json"
        if self.effect != "read":
            headers["idempotency-key"] = quote(context.key, safe=_KEY_CHARS)
        for name, template in self.headers.items():
            if isinstance(template, Secret):
                value = context.resources[f"header {name}"].strip()
            elif any(arguments.get(slot) is None for slot in _SLOT.findall(template)):
                continue
            else:
                value = _SLOT.sub(lambda slot: as_text(arguments[slot[1]]), template)
            if not _HEADER_VALUE.fullmatch(value):
                raise Failed(refusal("bad_arguments", f"the value for header {name} must be one line of ASCII text"))
            headers[name.lower()] = value
        return headers


def _segment(name: str, value: Any) -> str:
    text = as_text(value)
    # Escaping is not enough: some servers decode a path before they resolve its dots.
    if value is None or not text or any(part in (".", "..") for part in re.split(r"[/\\;]", text)):
        raise Failed(refusal("bad_arguments", f'{name}: this is part of a path, so it cannot be empty, "." or ".."'))
    return quote(text, safe="")


def _closed(schema: Json | type | None, request: _Request) -> Json | type:
    """Unless it says otherwise, a schema lets through only what it lists: the rest would reach the server."""
    if schema is None:
        slots = list(dict.fromkeys(request.slots()))
        schema = {"type": "object", "properties": {slot: {"type": "string"} for slot in slots}, "required": slots}
    if isinstance(schema, dict) and not schema.keys() & {"additionalProperties", "allOf", "anyOf", "oneOf", "$ref"}:
        return schema | {"additionalProperties": False}
    return schema


def _standby(url: str, standby_url: str) -> str:
    """A standby that is only a host takes the same path."""
    if urlsplit(standby_url).path not in ("", "/"):
        return standby_url
    return standby_url.rstrip("/") + re.sub(r"^https?://[^/?]*", "", url)


def _transport() -> Any:
    from heptad.tools.sources.http_exchange import open_transport

    return open_transport()
