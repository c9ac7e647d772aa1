"""The web console's files, and who is signed in to it."""

from functools import cache
from importlib.resources import files

import msgspec
from starlette.responses import Response

from heptad.core.values import digest
from heptad.errors import NotFound
from heptad.gateway.routing import Call, Rank, Route

_MEDIA = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
    " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'; trusted-types 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


class Identity(msgspec.Struct, frozen=True):
    tenant: str
    name: str
    role: Rank
    dashboard: str | None  # Ray's, which shows every tenant's work, so only an operator is told


async def get_console(call: Call, _: None) -> Response:
    """The web console. Its files hold no data, so they need no key."""
    return _send(call, "index.html")


async def get_console_file(call: Call, _: None) -> Response:
    """One of the console's scripts, styles or pictures."""
    return _send(call, call.path["file"])


async def get_identity(call: Call, _: None) -> Identity:
    """Whose key this is."""
    caller = call.caller
    return Identity(caller.tenant, caller.name, caller.rank, None if call.reach else call.served.plan.dashboard)


def _send(call: Call, name: str) -> Response:
    if name not in _files():
        raise NotFound(f"The console has no file {name[:100]!r}.")
    content, media, tag = _files()[name]
    if call.header(b"if-none-match") == tag:
        return Response(status_code=304, headers=_HEADERS | {"etag": tag})
    return Response(content, media_type=media, headers=_HEADERS | {"etag": tag})


@cache
def _files() -> dict[str, tuple[bytes, str, str]]:
    return {
        file.name: (content := file.read_bytes(), media, f'"{digest(content)}"')
        for file in files("heptad").joinpath("console").iterdir()
        if (media := _MEDIA.get(file.name.rpartition(".")[2]))
    }


ROUTES = [
    Route("GET", "/", None, get_console, None, None, ("text/html",)),
    Route("GET", "/console/{file}", None, get_console_file, None, None, tuple(_MEDIA.values())),
    Route("GET", "/v1/me", "run", get_identity, None, Identity),
]
