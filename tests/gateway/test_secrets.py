"""Spans hold no text of a run at all, which the tests of spans check."""

import json

import httpx
from front_desk import CARD
from helpers import PATIENCE_S, until

from heptad.stack.layout import Layout


def test_no_secret_reaches_a_log_the_ray_dashboard_or_a_caller(stack, service, acme):
    layout = Layout(stack.settings.home)
    run = acme.client.run("front-desk", f"call blurt {json.dumps({'note': CARD})}")

    def logs():
        files = [file for folder in (layout.logs, layout.ray_logs) for file in folder.rglob("*") if file.is_file()]
        return "".join(file.read_text(errors="replace") for file in files)

    until(lambda: "blurting" in logs())
    headers = {"authorization": f"Bearer {layout.ray_token.read_text().strip()}"}
    options = {"headers": headers, "timeout": PATIENCE_S, "trust_env": False}
    with httpx.Client(base_url=stack.stack.endpoints.dashboard_url, **options) as dashboard:
        pages = [f"/api/v0/{kind}?detail=1" for kind in ("actors", "tasks", "jobs", "runtime_envs", "workers")]
        shown = "".join(dashboard.get(page).raise_for_status().text for page in [*pages, "/logical/actors"])
    assert "Gateway" in shown and "could not use" in run.output

    places = {"logs": logs(), "dashboard": shown, "events": str(acme.client.journal(run.id))}
    secrets = ("vault-7c1e9a55d0", "model-3b8f02c4e1", CARD, service.key, acme.key)
    assert [(place, secret) for place, text in places.items() for secret in secrets if secret in text] == []
