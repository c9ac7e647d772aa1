"""Which version of an agent takes a new run, and which versions must be there to take one."""

import msgspec

from heptad.core.releases import Release, Side
from heptad.core.values import digest
from heptad.runtime.code import Bundle
from heptad.runtime.configuration import current_config
from heptad.runtime.deployment import Deployment, Target
from heptad.store.store import Store

_HOLD_MS = 60_000
_codes: dict[str, str] = {}  # by deployment


async def released(store: Store, release: Release, target: Target, key: str) -> Target:
    """It does not matter which of the release's versions the caller has. Any third one is run as it is."""
    code = await code_of(store, target.deployment)
    if code not in (release.old.code, release.new.code):
        return target
    side = release.side_for(key)
    guarded = side is release.new and release.stage == "signal_routing"
    return msgspec.structs.replace(
        target,
        deployment=target.deployment if code == side.code else side.deployment,  # the caller's has its current keys
        definition=release.guarded_definition if guarded else side.definition,
        context_schema=side.context_schema,
    )


async def code_of(store: Store, name: str) -> str | None:
    """Unlike a deployment's own name, this does not depend on the environment or on where the files lie."""
    if name not in _codes:
        deployment, bundle = await store.get("deployments", name, Deployment), await store.get("code", name, Bundle)
        if deployment is None or bundle is None:
            return None
        children = [await code_of(store, child.deployment) for child in deployment.children.values()]
        sources = sorted(source.text for source in bundle.sources.values())
        _codes[name] = digest((deployment.target.definition, sources, children))
    return _codes[name]


async def side_of(store: Store, name: str) -> Side | None:
    deployment, code = await store.get("deployments", name, Deployment), await code_of(store, name)
    if deployment is None or code is None:
        return None
    below = [await side_of(store, child.deployment) for child in deployment.children.values()]
    return Side(
        version=(await store.definition(deployment.target.definition)).version,
        code=code,
        deployment=name,
        definition=deployment.target.definition,
        family=(name, *(each for side in below if side for each in side.family)),
        context_schema=deployment.target.context_schema,
    )


async def hold_releases(store: Store) -> set[str]:
    """No process need want the versions in service. Returns the deployments that a rollback could still need."""
    releases = (await current_config(store))[1].releases
    for name in {name for release in releases for side in release.in_service for name in side.family}:
        await store.everywhere({"op": "hold", "key": name, "holder": "release", "lease_ms": _HOLD_MS, "table": "code"})
    return {name for release in releases for side in (release.old, release.new) for name in side.family}
