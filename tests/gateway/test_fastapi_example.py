import importlib
import json
from pathlib import Path

from fastapi.testclient import TestClient
from front_desk import refund_of

ANN, SAM = {"x-user": "ann"}, {"x-user": "sam"}


def test_a_customer_gets_a_stream_and_staff_approve_the_refund(desk, monkeypatch):
    monkeypatch.setenv("MODEL_URL", desk.models[0].spec.base_url)
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "fastapi_app")
    with TestClient(importlib.import_module("returns_web").app) as web:

        def chat(text):
            lines = web.post("/chat", json={"text": text}, headers=ANN).text.splitlines()
            return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]

        *tokens, result = chat("say Good |day")
        assert "".join(token["text"] for token in tokens) == result["answer"] == "Good day"

        [waiting], [approval] = chat(refund_of("ORD-1")), web.get("/approvals", headers=SAM).json()
        assert (waiting["status"], approval["arguments"]) == ("waiting", {"order": "ORD-1"})
        decide = {"url": f"/approvals/{approval['id']}", "json": {"decision": "approve"}}
        assert [web.post(**decide, headers=who).status_code for who in (ANN, SAM, SAM)] == [403, 200, 404]
        assert web.get(f"/runs/{waiting['id']}", headers=ANN).json()["answer"] == "Order ORD-1 is refunded to ann."
        assert [web.get(f"/runs/{run}", headers=SAM).status_code for run in (waiting["id"], "none")] == [404, 404]
