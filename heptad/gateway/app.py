"""The routes. Each checks the key, reads a bounded body, and calls the same code that Python callers do."""

import asyncio
import hmac
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from heptad.errors import BadRequest, HeptadError, NotFound, Unauthorized
from heptad.gateway.feed import event_feed
from heptad.runtime import forks
from heptad.runtime.deployment import GatewayPlan, Target, hash_key
from heptad.runtime.requests import MAX_REQUEST_BYTES, CancelRequest, Decision, ForkRequest, RunRequest, parse
from heptad.runtime.reviews import Reviews
from heptad.runtime.runs import Runs

log = logging.getLogger(__name__)

T = TypeVar("T")
Handler = Callable[[Request, str], Awaitable[object]]  # takes the caller's tenant
MAX_PAGE = 1000
_STATUSES = ("queued", "running", "waiting", "succeeded", "failed", "cancelled")
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}


class Api:
    def __init__(self, runs: Runs, plan: GatewayPlan) -> None:
        self.plan = plan
        self.closing = asyncio.Event()
        self._runs, self._reviews = runs, Reviews(runs)
        routes: list[tuple[str, str, Handler]] = [
            ("POST", "/v1/runs", self._submit),
            ("GET", "/v1/runs", self._list),
            ("GET", "/v1/runs/{id}", self._get),
            ("GET", "/v1/runs/{id}/events", self._events),
            ("POST", "/v1/runs/{id}/cancel", self._cancel),
            ("POST", "/v1/runs/{id}/fork", self._fork),
            ("GET", "/v1/reviews", self._list_reviews),
            ("GET", "/v1/reviews/{id}", self._get_review),
            ("POST", "/v1/reviews/{id}", self._decide),
        ]
        self._router = Router(
            [
                *(Route(path, _Endpoint(handler, self._tenant), methods=[method]) for method, path, handler in routes),
                Route("/healthz", _Endpoint(self._health, lambda request: ""), methods=["GET"]),
            ],
            default=_Endpoint(self._unknown, self._tenant),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router.app(scope, receive, send)

    def _tenant(self, request: Request) -> str:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(hash_key(key.strip()), self.plan.key_hash):
            raise Unauthorized("Send the header `Authorization: Bearer KEY`. `heptad serve` says where the key is.")
        return self.plan.tenant

    def _target(self, agent: str) -> Target:
        if agent not in self.plan.agents:
            raise NotFound(f"There is no agent {agent[:100]!r} here. The agents are: {', '.join(self.plan.agents)}.")
        return self.plan.agents[agent]

    async def _submit(self, request: Request, tenant: str) -> object:
        asked = await _body(request, RunRequest)
        return await self._runs.submit(tenant, self._target(asked.agent), asked)

    async def _list(self, request: Request, tenant: str) -> object:
        status, agent = request.query_params.get("status"), request.query_params.get("agent")
        if status not in (None, *_STATUSES) or not (agent or "").isprintable():
            raise BadRequest(f"`status` is one of {', '.join(_STATUSES)}, and `agent` is an agent's name.")
        return {"items": await self._runs.latest(tenant, _number(request, "limit", 50, 1, MAX_PAGE), status, agent)}

    async def _get(self, request: Request, tenant: str) -> object:
        waits = request.query_params.get("wait") in ("true", "1")
        return await (self._runs.wait if waits else self._runs.get)(tenant, request.path_params["id"])

    async def _events(self, request: Request, tenant: str) -> object:
        return await event_feed(self._runs, tenant, request, self.closing)

    async def _cancel(self, request: Request, tenant: str) -> object:
        asked = await _body(request, CancelRequest)
        return await self._runs.cancel(tenant, request.path_params["id"], asked.force, asked.wait)

    async def _fork(self, request: Request, tenant: str) -> object:
        asked, original = await _body(request, ForkRequest), await self._runs.get(tenant, request.path_params["id"])
        return await forks.fork(self._runs, tenant, original.id, self._target(asked.agent or original.agent), asked)

    async def _list_reviews(self, request: Request, tenant: str) -> object:
        page = _number(request, "limit", MAX_PAGE, 1, MAX_PAGE), _number(request, "offset", 0, 0, 10_000_000)
        total, items = await self._reviews.open(tenant, *page)
        return {"items": items, "total": total}

    async def _get_review(self, request: Request, tenant: str) -> object:
        return await self._reviews.get(tenant, request.path_params["id"])

    async def _decide(self, request: Request, tenant: str) -> object:
        decision = await _body(request, Decision)
        review = await self._reviews.decide(tenant, request.path_params["id"], decision, "the admin key")
        return {"id": review.id, "run": review.run, "decision": decision.decision}

    async def _health(self, request: Request, tenant: str) -> object:
        await self._runs.check_served(self.plan.agents.values())
        return {"status": "ok"}

    async def _unknown(self, request: Request, tenant: str) -> object:
        raise NotFound(f"There is no route {request.url.path[:200]}. Runs begin with POST /v1/runs.")


class _Endpoint:
    def __init__(self, handler: Handler, tenant_of: Callable[[Request], str]) -> None:
        self._handler, self._tenant_of = handler, tenant_of

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            result = await self._handler(request, self._tenant_of(request))
            response = result if isinstance(result, Response) else _json(result)
        except ClientDisconnect:
            return
        except HeptadError as error:
            response = _error(error)
        except Exception:
            log.exception("%s %s failed", request.method, request.url.path)
            response = _error(HeptadError("Heptad met an internal error. The gateway's log has the cause."))
        await response(scope, receive, send)


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, _HEADERS.get(status), "application/json")


def _error(error: HeptadError) -> Response:
    return _json({"error": {"code": error.code, "message": str(error)}}, error.http_status)


async def _body(request: Request, kind: type[T]) -> T:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_REQUEST_BYTES:
            break
    return parse(bytes(body or b"{}"), kind)


def _number(request: Request, name: str, default: int, least: int, most: int) -> int:
    text = request.query_params.get(name, str(default))
    if not (text.isascii() and text.isdigit() and len(text) < 10 and least <= int(text) <= most):
        raise BadRequest(f"`{name}` is a whole number from {least} to {most}.")
    return int(text)
