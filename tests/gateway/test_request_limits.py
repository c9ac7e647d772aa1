import socket

import pytest

from heptad.gateway.server import MAX_HEAD_BYTES
from heptad.runtime.requests import MAX_CONTEXT_BYTES, MAX_REQUEST_BYTES


def status_line(service, data):
    with socket.create_connection(("127.0.0.1", service.port), timeout=60) as connection:
        connection.sendall(data)
        return connection.recv(12).decode()


def test_an_oversized_body_is_refused_before_any_of_it_is_sent(service):
    head = f"POST /v1/runs HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {service.key}\r\n"
    assert status_line(service, f"{head}content-length: {MAX_REQUEST_BYTES + 1}\r\n\r\n".encode()) == "HTTP/1.1 413"


def test_an_oversized_body_of_unstated_length_is_refused(acme):
    pieces = (b" " * 100_000 for _ in range(MAX_REQUEST_BYTES // 100_000 + 1))
    assert acme.send("POST", "/v1/runs", content=pieces).status_code == 413


def test_headers_without_end_are_refused(service):
    assert status_line(service, b"GET /healthz HTTP/1.1\r\nx: ".ljust(MAX_HEAD_BYTES + 1, b"a")) == "HTTP/1.1 400"


def test_an_oversized_context_is_refused(acme):
    assert acme.post_run("say a", context={"a": "a" * MAX_CONTEXT_BYTES}).status_code == 413


@pytest.mark.parametrize("depth", [200, 1_000_000])
def test_deep_nesting_is_refused(acme, depth):
    body = b'{"agent": "front-desk", "input": "say a", "context": {"a": %b%b}}' % (b"[" * depth, b"]" * depth)
    reply = acme.send("POST", "/v1/runs", content=body)
    assert (reply.status_code, "nested" in reply.text) == (422, True)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"", "agent"),
        (b"{", "truncated"),
        (b'{"agent": "front-desk", "input": "\xff"}', "not valid"),
        (b'{"agent": "front-desk", "input": "\\ud800"}', "not valid"),
        (b'{"agent": "front-desk", "input": " "}', "$.input"),
        (b'{"agent": "front-desk", "input": "a", "id": "../a"}', "An id is"),
        (b'{"agent": "front-desk", "input": "a", "user": "a\\u0000"}', "$.user"),
        (b'{"agent": "front-desk", "input": "a", "wiat": true}', "wiat"),
        (b'{"agent": "front-desk", "input": "a", "timezone": "Mars/Base"}', "Mars/Base"),
    ],
)
def test_a_bad_request_names_its_fault(acme, body, named):
    reply = acme.send("POST", "/v1/runs", content=body)
    assert (reply.status_code, named in reply.json()["error"]["message"]) == (422, True)


def test_wrong_paths_methods_and_names_say_what_there_is(acme):
    assert "/openapi.json" in acme.send("GET", "/v2").text
    assert acme.send("PUT", "/v1/runs").headers["allow"] == "POST, GET"
    assert "front-desk" in acme.post_run("a", agent="nobody").text
    assert [acme.send("GET", f"/v1/runs/{name}").status_code for name in ("%00", "%ff", "a%2Fb")] == [404] * 3
