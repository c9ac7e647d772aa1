"""About the gateway itself."""

from functools import cache

from heptad.core.values import Json
from heptad.gateway.openapi import document
from heptad.gateway.routes import every_route
from heptad.gateway.routing import Call, Route


async def check_health(call: Call, _: None) -> Json:
    """200 once runs can be served."""
    await call.served.runs.check_served(call.served.plan.agents.values())
    return {"status": "ok"}


async def get_openapi(call: Call, _: None) -> Json:
    """This document. It is the same for every Heptad of one version, so it needs no key."""
    return _document()


@cache
def _document() -> Json:
    return document(every_route())


ROUTES = [
    Route("GET", "/healthz", None, check_health, None, Json),
    Route("GET", "/openapi.json", None, get_openapi, None, Json),
]
