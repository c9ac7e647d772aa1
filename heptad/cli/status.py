"""`heptad status`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import typer

from heptad.cli._shared import AsJson, Tenant, print_fields, print_json, print_table
from heptad.errors import Unavailable

if TYPE_CHECKING:
    from heptad.store.store import Store

_DOWN = 3  # as systemctl has it


def command(as_json: AsJson = False, tenant: Tenant = "default") -> None:
    """Show the local stack and its work. Starts nothing, and exits with 3 unless every service is up."""
    import asyncio

    from heptad import stack
    from heptad.settings import load_settings
    from heptad.store.store import Addresses, Store

    settings = load_settings()
    status = stack.status(settings)
    found: dict[str, Any] = {"home": str(settings.home), "up": bool(status and all(s.pid for s in status.services))}
    if status:
        endpoints = status.endpoints
        found |= {"pinned": status.pinned, "dashboard": endpoints.dashboard_url, "services": status.services}
        if endpoints.redis_urls:
            store = Store(Addresses(endpoints.redis_urls, endpoints.postgres_url, settings.blobs))
            found |= asyncio.run(_work(store, tenant))
    if as_json:
        print_json(found)
    elif status:
        how_long = "until `heptad down`" if status.pinned else "while a process uses it"
        print_fields(
            {"home": settings.home, "stack": f"{'up' if found['up'] else 'not ready'}, {how_long}"}
            | {name.replace("_", " "): value for name, value in found.items() if name in _LISTED}
            | {name: ", ".join(found.get(name, ())) for name in ("agents", "gateways")}
        )
        print()
        rows = [(each.name, "up" if each.pid else "starting", each.pid, each.restarts) for each in status.services]
        print_table(["SERVICE", "STATE", "PID", "RESTARTS"], rows)
    else:
        print(f"The stack of {settings.home} is down. `heptad up` starts it.")
    raise typer.Exit(0 if found["up"] else _DOWN)


_LISTED = ("dashboard", "queued_runs", "open_reviews", "configuration")


async def _work(store: "Store", tenant: str) -> dict[str, Any]:
    from heptad.runtime.deployment import Deployment, GatewayPlan

    work: dict[str, Any] = {}
    with suppress(Unavailable):
        surveys = await store.everywhere({"op": "survey"}, patience_s=1)
        inboxes = await store.everywhere({"op": "list_reviews", "tenant": tenant, "skip": 0, "most": 1})
        deployments = [await store.get("deployments", name, Deployment) for name in surveys[0][0]]
        gateways = [await store.get("gateways", name, GatewayPlan) for name in surveys[0][0]]
        work = {
            "queued_runs": sum(count for survey in surveys for *_, count in survey[2]),
            "open_reviews": sum(count for count, _ in inboxes),
            "configuration": await store.get("config", "current", int) or 0,
            "agents": sorted({each.target.agent for each in deployments if each}),
            "gateways": [f"{each.host}:{each.port}" for each in gateways if each],
        }
    await store.close()
    return work
