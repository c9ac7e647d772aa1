"""Takes each request through its route: the key, then a bounded body, then the handler."""

import logging
import re
import time
from collections.abc import Iterable
from functools import partial
from urllib.parse import parse_qsl, unquote

import msgspec
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from heptad.errors import BadRequest, HeptadError, NotFound, QuotaSpent
from heptad.gateway.auth import Doorman
from heptad.gateway.feed import Feed
from heptad.gateway.routes import every_route
from heptad.gateway.routing import PARAMETER, Call, Caller, Route, Served, error_body
from heptad.runtime.requests import check_size, parse

log = logging.getLogger(__name__)

Headers = Iterable[tuple[bytes, bytes]]
_DAY_S = 86400
_NAME = re.compile(r"[^\x00-\x1f]{1,1000}")
_JSON = (b"content-type", b"application/json")
_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 429: [(b"retry-after", b"1")], 503: [(b"retry-after", b"1")]}


class _WrongMethod(HeptadError):
    code = "wrong_method"
    http_status = 405


class Api:
    def __init__(self, served: Served) -> None:
        self.served, self._doorman = served, Doorman(served)
        self._nobody = Caller(served, "", "nobody", "run")  # no tenant has that name
        routes = every_route()
        self._fixed = {(each.method, each.path.encode()): each for each in routes if not PARAMETER.search(each.path)}
        self._patterns = [(re.compile(PARAMETER.sub(r"(?P<\1>[^/]+)", each.path)), each) for each in routes]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        try:
            reply = await self._answer(scope, headers, receive)
            body = None if isinstance(reply, (Feed, Response)) else msgspec.json.encode(reply)
        except ClientDisconnect:
            return
        except HeptadError as error:
            await self._refuse(scope, send, error)  # here, since an error kept in its own frame is a cycle
            return
        except Exception:
            log.exception("%s %s failed", scope["method"], scope["path"])
            message = "Heptad met an internal error. The gateway's log has the cause."
            await self._refuse(scope, send, HeptadError(message))
            return
        if body is not None:
            await _send_json(send, 200, body)
        elif isinstance(reply, Feed):
            await reply.send(receive, send, partial(self._doorman.identify, headers))
        elif isinstance(reply, Response):
            await reply(scope, receive, send)

    async def _answer(self, scope: Scope, headers: dict[bytes, bytes], receive: Receive) -> object:
        route, path = self._fixed.get((scope["method"], scope["raw_path"])), dict[str, str]()
        if route is None:
            route, path = await self._route(scope, headers)
        caller = await self._doorman.admit(headers, route.role) if route.role else self._nobody
        if path and not all(map(_NAME.fullmatch, path.values())):
            raise NotFound("There is nothing of that name.")
        request: object = None
        if route.request and route.has_body:
            request = parse(await _body(headers, receive), route.request)
        elif route.request:
            request = _query(scope, route.request)
        return await route.handler(Call(self.served, caller, path, headers), request)

    async def _route(self, scope: Scope, headers: dict[bytes, bytes]) -> tuple[Route, dict[str, str]]:
        matching = self._matching(scope)
        if found := matching.get(scope["method"]):
            return found[0], {name: unquote(value) for name, value in found[1].groupdict().items()}
        await self._doorman.admit(headers, "run")
        if matching:
            raise _WrongMethod(f"This path takes {' and '.join(matching)}.")
        raise NotFound(f"There is no route {scope['path'][:200]!r}. GET /openapi.json lists them.")

    def _matching(self, scope: Scope) -> dict[str, tuple[Route, re.Match[str]]]:
        """By method. Paths are matched before they are unquoted, so that a name may hold a slash."""
        path = scope["raw_path"].decode("latin-1")
        return {route.method: (route, found) for pattern, route in self._patterns if (found := pattern.fullmatch(path))}

    async def _refuse(self, scope: Scope, send: Send, error: HeptadError) -> None:
        headers = _HEADERS.get(error.http_status, [])
        if isinstance(error, QuotaSpent):
            headers = [(b"retry-after", b"%d" % (_DAY_S - time.time() % _DAY_S + 1))]
        elif isinstance(error, _WrongMethod):
            headers = [(b"allow", ", ".join(self._matching(scope)).encode())]
        await _send_json(send, error.http_status, error_body(error), headers)


async def _send_json(send: Send, status: int, body: bytes, more: Headers = ()) -> None:
    headers = [_JSON, (b"content-length", b"%d" % len(body)), *more]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def _body(headers: dict[bytes, bytes], receive: Receive) -> bytes:
    check_size(int(headers.get(b"content-length", 0)))
    pieces, size = [], 0
    while (message := await receive())["type"] == "http.request":
        pieces.append(message["body"])
        check_size(size := size + len(message["body"]))
        if not message["more_body"]:
            return b"".join(pieces) or b"{}"
    raise ClientDisconnect


def _query(scope: Scope, kind: type) -> object:
    """An empty value counts as left out, except in a DELETE, where that would widen what goes."""
    given = parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=scope["method"] == "DELETE")
    try:
        return msgspec.convert(dict(given), kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadRequest(f"The query is not valid: {error}.") from None
