"""What a tenant has used, and whether it may go on."""

import msgspec

from heptad.core.tenancy import Quota
from heptad.errors import Overloaded, QuotaSpent
from heptad.store.store import Store


class TenantUsage(msgspec.Struct, frozen=True):
    tenant: str
    tokens_today: int  # this and the next count runs as they end
    cost_today: float
    queued_runs: int
    quota: Quota


async def usage(store: Store, quota: Quota) -> TenantUsage:
    replies = await store.everywhere({"op": "usage", "tenant": quota.tenant})
    tokens, nanocost, queued = (sum(map(int, counts)) for counts in zip(*replies, strict=True))
    return TenantUsage(quota.tenant, tokens, nanocost / 1e9, queued, quota)


async def check_spending(store: Store, quota: Quota) -> None:
    used = await usage(store, quota)
    for name, spent, most in (
        ("tokens_per_day", used.tokens_today, quota.tokens_per_day),
        ("cost_per_day", used.cost_today, quota.cost_per_day),
    ):
        if most and spent >= most:
            raise QuotaSpent(
                f"Tenant {quota.tenant} has used {spent:,} today, and its {name} is {most:,}. "
                "Wait until 00:00 UTC, or have the quota raised."
            )


async def check_rate(store: Store, quota: Quota) -> None:
    name = f"requests:{quota.tenant}"
    op = {"op": "pace", "name": name, "per_s": quota.requests_per_s, "most_ms": 0}
    if not (await store.partition_of(name).call(op))[0]:
        raise Overloaded(f"Tenant {quota.tenant} is past its requests_per_s of {quota.requests_per_s:g}. Slow down.")
