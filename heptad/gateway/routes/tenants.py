"""Keys and quotas. A tenant's admins manage its own keys, and the first tenant's manage everyone's."""

from heptad.core.tenancy import TenantName
from heptad.gateway.auth import check_own
from heptad.gateway.routing import Call, Query, Route
from heptad.runtime import keys
from heptad.runtime.keys import Key, KeyRequest, NewKey
from heptad.runtime.operations import Items
from heptad.runtime.quotas import TenantUsage, usage


class KeysQuery(Query, frozen=True):
    tenant: TenantName | None = None


async def create_key(call: Call, request: KeyRequest) -> NewKey:
    """Make a key. This reply is the only place where it is ever shown."""
    return await keys.create_key(call.store, _named(call, request.tenant) or call.tenant, request.role, request.name)


async def list_keys(call: Call, query: KeysQuery) -> Items[Key]:
    """The keys, oldest first."""
    return Items(await keys.list_keys(call.store, _named(call, query.tenant) or call.reach))


async def revoke_key(call: Call, _: None) -> Key:
    """Revoke a key. Every gateway refuses it within a second."""
    return await keys.revoke_key(call.store, call.reach, call.path["key"])


async def get_usage(call: Call, _: None) -> TenantUsage:
    """What the key's tenant has used today, and its quota."""
    return await usage(call.store, call.served.runs.live.quota(call.tenant))


def _named(call: Call, tenant: str | None) -> str | None:
    if tenant and call.reach:
        check_own(call.caller, tenant)
    return tenant


ROUTES = [
    Route("POST", "/v1/keys", "admin", create_key, KeyRequest, NewKey),
    Route("GET", "/v1/keys", "admin", list_keys, KeysQuery, Items[Key]),
    Route("DELETE", "/v1/keys/{key}", "admin", revoke_key, None, Key),
    Route("GET", "/v1/usage", "run", get_usage, None, TenantUsage),
]
