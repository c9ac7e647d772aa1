import asyncio
import json
import pickle
import socket

import cloudpickle
import pytest
import yaml
from aiohttp import web

from heptad.errors import DefinitionError
from heptad.tools import http_tool, load_tools, openapi_draft, secret


@pytest.fixture
async def shop():
    """A server whose path says how it answers."""
    seen = []

    async def answer(request):
        seen.append((request.method, request.raw_path, await request.text(), request.headers))
        how = request.path.split("/")[1]
        if how == "drop":
            request.transport.close()
        if how.isdecimal():
            return web.json_response({"pin": 1}, status=int(how), headers={"Retry-After": "2", "Location": "/ok"})
        if how == "big":
            return web.Response(text="x" * 100_000)
        return web.json_response({"auth": request.headers.get("Authorization")}, headers={"Set-Cookie": "user=1"})

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}", seen
    await runner.cleanup()


def fields(*required, **optional):
    return {"type": "object", "properties": {name: {} for name in required} | optional, "required": list(required)}


async def test_arguments_find_their_places(serve, shop, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "sk-123")
    url, seen = shop
    headers = {"Authorization": secret("SHOP_KEY", prefix="Bearer "), "X-Shop": "{shop}"}
    schema = fields("id", "shop", "tags", "amount")
    pay = http_tool(
        "pay",
        "Pay.",
        effect="write",
        method="post",
        url=url + "/o/{id}",
        input_schema=schema,
        headers=headers,
        query=["tags"],
    )
    call = serve(pickle.loads(cloudpickle.dumps(pay)))
    for _ in range(2):
        outcome = await call("pay", {"id": "a/b?c#{shop}", "shop": "eu", "tags": ["x&y", True], "amount": 3})
    assert outcome.value == {"auth": "Bearer ***"}
    method, path, body, sent = seen[1]
    assert (method, path, body) == ("POST", "/o/a%2Fb%3Fc%23%7Bshop%7D?tags=x%26y&tags=true", '{"amount":3}')
    assert (sent["Idempotency-Key"], sent["X-Shop"], sent["Authorization"]) == ("key-1", "eu", "Bearer sk-123")
    assert "Cookie" not in sent


@pytest.mark.parametrize(
    "bad", [{"id": ".."}, {"id": "a/../b"}, {"id": ""}, {"who": "a\r\nX-Admin: 1"}, {"admin": "1"}]
)
async def test_arguments_cannot_reshape_the_request(serve, shop, bad):
    url, seen = shop
    call = serve(http_tool("get", "Get.", effect="read", url=url + "/o/{id}", headers={"X-Who": "{who}"}))
    assert (await call("get", {"id": "1", "who": "me"} | bad)).error.kind == "refused"
    assert not seen


@pytest.mark.parametrize(
    ("how", "kind", "code", "unapplied"),
    [
        ("404", "business", "http_404", True),
        ("429", "transient", "http_429", True),
        ("502", "transient", "http_502", False),
        ("504", "transient", "timeout", False),
        ("307", "fault", "http_307", False),
        ("drop", "transient", "network", False),
        ("big", "fault", "bad_result", False),
    ],
)
async def test_one_request_is_made_however_it_ends(serve, shop, how, kind, code, unapplied):
    url, seen = shop
    put = http_tool(
        "put", "Put.", effect="write", method="PUT", url=url + "/{how}", max_reply_bytes=999, sensitive=["pin"]
    )
    call = serve(put)
    await call("put", {"how": "ok"})  # so that the connection is a reused one
    error = (await call("put", {"how": how})).error
    assert (error.kind, error.code, error.unapplied, len(seen)) == (kind, code, unapplied, 2)
    if how == "429":
        assert (error.retry_after_s, error.message) == (2, 'HTTP 429: {"pin":"***"}')


async def test_a_refused_connection_is_unapplied_and_the_standby_takes_the_same_path(serve, shop):
    url, seen = shop
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{deaf.getsockname()[1]}/o/{{id}}"
        pay = http_tool("pay", "Pay.", effect="write", method="POST", url=down, standby_url=url)
        pay.lookup(lambda id: None)
        call = serve(pay, *pay.needs)
        failed, _ = await asyncio.gather(call("pay", {"id": "1"}), call(pay.contract.fallback, {"id": "1"}))
    assert (failed.error.kind, failed.error.unapplied, seen[0][1]) == ("transient", True, "/o/1")
    assert (pay.needs[0].contract.offered, pay.needs[0].contract.lookup) == (False, "pay.lookup")


@pytest.mark.parametrize(
    "options",
    [{"url": "https://{host}/a"}, {"url": "shop/a"}, {"method": "DELETE"}, {"query": ["q"]}, {"headers": {"a": 1}}],
)
def test_a_bad_request_fails_at_definition(options):
    with pytest.raises(DefinitionError, match="tool get: "):
        http_tool("get", "Get.", effect="read", **{"url": "https://shop.invalid"} | options)


API = """
openapi: 3.0.3
security: [{shop-key: []}]
paths:
  /orders/{id}:
    parameters: [{name: id, in: path, required: true, schema: {type: integer}}]
    patch:
      operationId: orders.change
      summary: Change an order.
      parameters: [{name: dry, in: query, schema: {type: boolean}}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/Order'}}}}
      responses: {200: {content: {application/json: {schema: {type: object}}}}}
    put:
      requestBody: {content: {image/png: {}}}
components:
  securitySchemes: {shop-key: {type: http, scheme: bearer}}
  schemas:
    Order:
      type: object
      properties:
        note: {type: string, nullable: true, example: 2026-01-05}
        total: {type: number, minimum: 0, exclusiveMinimum: true}
        parent: {$ref: '#/components/schemas/Order'}
"""


async def test_an_openapi_draft_loads_once_a_person_has_completed_it(serve, shop, tmp_path, monkeypatch):
    url, seen = shop
    monkeypatch.setenv("SHOP_KEY", "sk-123")
    (tmp_path / "api.yaml").write_text(API)
    draft, file = openapi_draft(tmp_path / "api.yaml"), tmp_path / "shop.yaml"
    assert "# Left out PUT /orders/{id}: its body is not JSON" in draft
    assert yaml.safe_load(draft)["tools"][0]["effect"] is None

    for gap, filled in [("effect", "write"), ("base_url", url)]:
        file.write_text(draft)
        with pytest.raises(DefinitionError, match=rf"shop\.yaml, entry 1 \(orders_change\): .*{gap}"):
            load_tools(file)
        draft = draft.replace(f"{gap}: null", f"{gap}: {filled}")
    file.write_text(draft)
    call = serve(*load_tools(file))
    assert (await call("orders_change", {"id": 7, "parent": {"total": 0}})).error.kind == "refused"
    assert (await call("orders_change", {"id": 7, "dry": True, "note": None})).value == {"auth": "Bearer ***"}
    assert (*seen[0][:2], json.loads(seen[0][2])) == ("PATCH", "/orders/7?dry=true", {"note": None})
