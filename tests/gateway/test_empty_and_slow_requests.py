import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from heptad import AsyncClient, client_transport
from heptad.errors import BadRequest, DefinitionError
from heptad.gateway.app import _query
from heptad.runtime.memory_operations import FactPattern, FactSearch
from heptad.serving import api_key
from heptad.settings import Settings


def test_an_empty_value_does_not_widen_a_deletion():
    scope = {"query_string": b"user=li&subject=user&predicate="}
    assert _query(scope | {"method": "GET"}, FactSearch).predicate is None
    with pytest.raises(BadRequest, match="predicate"):
        _query(scope | {"method": "DELETE"}, FactPattern)


@pytest.mark.parametrize("given", [None, " "])
def test_an_empty_admin_key_is_refused(tmp_path, given):
    (tmp_path / "api_key").write_text("\n")
    with pytest.raises(DefinitionError, match="empty admin key"):
        api_key(Settings(home=tmp_path, api_key=given))


def test_a_slow_request_that_cannot_be_repeated_is_waited_for(monkeypatch):
    monkeypatch.setattr(client_transport, "_SILENCE_S", 0.02)
    requests = []

    async def slowly(request):
        requests.append(request)
        await asyncio.sleep(0.2)
        return web.json_response(len(requests))

    async def ask():
        async with RawTestServer(slowly) as server, AsyncClient(str(server.make_url("")), "key") as client:
            return await client.call("POST", "/v1/knowledge", int, repeatable=False)

    assert asyncio.run(ask()) == 1
