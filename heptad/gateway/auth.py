"""Who is calling, and whether they may."""

import time

from heptad.core.tenancy import FIRST_TENANT
from heptad.errors import Forbidden, Unauthorized
from heptad.gateway.routing import RANKS, Caller, Rank, Served
from heptad.runtime.keys import find_key, hash_key
from heptad.runtime.quotas import check_rate

_TRUSTED_S = 1.0  # so a revoked key is refused within this time


class Doorman:
    def __init__(self, served: Served) -> None:
        self._served = served
        self._known: dict[bytes, Caller] = {}  # by Authorization header
        self._forget_at = 0.0

    async def admit(self, headers: dict[bytes, bytes], role: Rank) -> Caller:
        caller, live = await self.identify(headers), self._served.runs.live
        await live.refresh()
        if (quota := live.quota(caller.tenant)).requests_per_s:
            await check_rate(self._served.store, quota)
        if RANKS[caller.rank] < RANKS[role]:
            needed = f"an admin key of the tenant {FIRST_TENANT}" if role == "operator" else f"the role {role}"
            raise Forbidden(f"This route needs {needed}. `heptad keys create` makes keys.")
        if b"heptad-tenant" in headers:
            check_own(caller, headers[b"heptad-tenant"].decode("latin-1"))
        return caller

    async def identify(self, headers: dict[bytes, bytes]) -> Caller:
        if (now := time.monotonic()) > self._forget_at:
            self._known, self._forget_at = {}, now + _TRUSTED_S
        known, header = self._known, headers.get(b"authorization", b"")
        if header not in known:
            known[header] = await self._look_up(header)
        return known[header]

    async def _look_up(self, header: bytes) -> Caller:
        scheme, _, secret = header.partition(b" ")
        if scheme.lower() != b"bearer":
            raise Unauthorized("Send the header `Authorization: Bearer KEY`. `heptad serve` says where the key is.")
        served, hashed = self._served, hash_key(secret.strip())
        if hashed == served.plan.key_hash:  # the time that it takes to compare hashes tells nothing of a key
            return Caller(served, FIRST_TENANT, "the admin key", "operator")
        if (key := await find_key(served.store, hashed)) is None:
            raise Unauthorized("This key is unknown or revoked. `heptad keys create` makes keys.")
        rank: Rank = "operator" if (key.tenant, key.role) == (FIRST_TENANT, "admin") else key.role
        return Caller(served, key.tenant, f"key {key.id} {key.name}".rstrip(), rank)


def check_own(caller: Caller, tenant: str) -> None:
    if tenant != caller.tenant:
        raise Forbidden(f"This key belongs to the tenant {caller.tenant}. Use a key of {tenant[:100]!r}.")
