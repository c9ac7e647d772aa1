"""Walks the table of routes, so a route that is added later is checked too."""

import uuid

import jsonschema
import msgspec
import pytest
from front_desk import refund_of
from helpers import until

from heptad.gateway.routes import every_route
from heptad.gateway.routing import PARAMETER, RANKS

OPEN = {"/healthz", "/openapi.json", "/", "/console/{file}"}
GUARDED = [route for route in every_route() if route.path not in OPEN]
SAMPLES = {
    "agent": "front-desk",
    "model": "front-desk",
    "input": "say hello",
    "messages": [{"role": "user", "content": "say hello"}],
    "decision": "approve",
    "success": False,
    "version": 1,
}


def ask(caller, route, name="x", key=None, **fields):
    """With a valid request, so that a refusal is not merely for its form."""
    path = PARAMETER.sub(lambda found: str(SAMPLES.get(found[1], name)), route.path)
    known = msgspec.structs.fields(route.request) if route.request else ()
    given = {field.name: SAMPLES.get(field.name, name) for field in known if field.required}
    given |= {field.name: fields[field.name] for field in known if field.name in fields}
    return caller.send(route.method, path, key, **{"json" if route.has_body else "params": given})


def test_without_a_good_key_every_route_refuses(web, acme):
    revoked = acme.new_key("admin")
    acme.client.revoke_key(revoked.id)
    for route in GUARDED:
        for header in ("", "Bearer", "Bearer hk_wrong", f"Basic {acme.key}", f"Bearer {revoked.key}"):
            reply = web.request(route.method, PARAMETER.sub("x", route.path), headers={"authorization": header})
            assert (reply.status_code, reply.json()["error"]["code"]) == (401, "unauthorized"), route.path


def test_a_lesser_role_is_refused_by_every_route(acme):
    for role in ("run", "review", "admin"):
        key = acme.new_key(role).key
        for route in GUARDED:
            assert (ask(acme, route, key=key).status_code == 403) == (RANKS[role] < RANKS[route.role]), (role, route)


def test_what_changes_other_people_s_runs_needs_more_than_the_run_role():
    roles = {(route.method, route.path): route.role for route in GUARDED}
    assert roles["POST", "/v1/reviews/{id}"] == "review"
    assert roles["POST", "/v1/runs/{id}/fork"] == roles["POST", "/v1/keys"] == "admin"


def test_another_tenant_gets_nothing_from_any_route_and_changes_nothing(stack, new_tenant):
    owner, rival, private = new_tenant("default"), new_tenant(), uuid.uuid4().hex[:12] + "private"
    ended = owner.client.run("front-desk", f"say {private}", user="ann", conversation="talk")
    waiting = owner.client.run("front-desk", refund_of(private))
    key = owner.client.create_key(name=private)
    owner.send("POST", "/v1/memory", json={"user": "ann", "subject": "x", "predicate": "x", "object": private})
    until(lambda: stack.call(stack.store.archive.query("SELECT 1 FROM heptad.runs WHERE id = %s", [ended.id])))
    names = [ended.id, waiting.id, waiting.reviews[0].id, key.id, "talk"]
    traces = [*names[:-1], 'tenant="default"', '"tenant":"default"']
    assert private in owner.send("GET", "/v1/conversations/talk?user=ann").text

    for route in GUARDED:
        names_a_thing = set(PARAMETER.findall(route.path)) - {"agent"}
        for name in names if names_a_thing else ["x"]:
            for more in ({"user": "ann"}, {"user": "ann", "tenant": "default"}):
                reply = ask(rival, route, name, **more)
                assert private not in reply.text, route.path
                assert reply.status_code in ((403, 404) if names_a_thing else range(500)), route.path
                assert reply.is_error or not [trace for trace in traces if trace in reply.text], route.path

    assert private in owner.send("GET", "/v1/memory?user=ann").text
    assert owner.client.get(waiting.id) == waiting
    assert owner.client.report(ended.id).outcome == "unknown"
    assert owner.send("GET", "/v1/usage", key.key).status_code == 200
    owner.client.cancel(waiting.id, wait=True)


@pytest.mark.parametrize("route", [route for route in GUARDED if route.reply], ids=lambda route: route.handler.__name__)
def test_the_openapi_document_has_the_route_and_its_role(document, route):
    operation = document["paths"][route.path][route.method.lower()]
    assert (operation["security"], bool(operation["summary"])) == ([{"key": [route.role]}], True)


@pytest.fixture(scope="module")
def document(web):
    return web.get("/openapi.json").json()


def test_replies_fit_the_openapi_document(document, acme):
    run = acme.client.run("front-desk", refund_of("ORD-1"))
    fitted = set()
    for route in (route for route in GUARDED if route.method == "GET" and route.reply):
        reply = ask(acme, route, run.reviews[0].id if "reviews" in route.path else run.id)
        responses = document["paths"][route.path]["get"]["responses"]
        schema = responses["200" if reply.is_success else "default"]["content"]["application/json"]["schema"]
        jsonschema.Draft202012Validator(schema | {"components": document["components"]}).validate(reply.json())
        fitted |= {route.path} if reply.is_success else set()
    assert {"/v1/runs/{id}", "/v1/reviews/{id}", "/v1/signals", "/v1/report"} <= fitted
