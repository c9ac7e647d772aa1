"""Staged releases. They concern every tenant, so they are the operator's."""

from heptad.gateway.routing import Call, Route
from heptad.runtime.operations import Items
from heptad.runtime.releases import ReleaseView, advance_release, release_view, release_views, roll_back_release


async def list_releases(call: Call, _: None) -> Items[ReleaseView]:
    """Each release, with both versions' signals in its current step, as [bad, of how many]."""
    return Items(items=await release_views(call.store))


async def advance(call: Call, _: None) -> ReleaseView:
    """Take a release's next step now, whatever the evidence."""
    moved = await advance_release(call.store, call.path["agent"], call.caller.name, call.path["app"])
    return await release_view(call.store, moved)


async def roll_back(call: Call, _: None) -> ReleaseView:
    """Give all traffic back to the old version."""
    moved = await roll_back_release(call.store, call.path["agent"], call.caller.name, call.path["app"])
    return await release_view(call.store, moved)


ROUTES = [
    Route("GET", "/v1/releases", "operator", list_releases, None, Items[ReleaseView]),
    Route("POST", "/v1/releases/{app}/{agent}/advance", "operator", advance, None, ReleaseView),
    Route("POST", "/v1/releases/{app}/{agent}/rollback", "operator", roll_back, None, ReleaseView),
]
