"""Tenants' names, and what the central configuration says of their quotas and inputs."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from heptad.core.definition import Count, Positive
from heptad.core.values import Json, Record
from heptad.errors import BadRequest, DefinitionError

FIRST_TENANT = "default"
EVERY_TENANT = "*"
_NAME = "[a-z0-9][a-z0-9_-]{0,62}"  # it goes into Redis keys, and into paths on disks that may ignore case
TENANT_RULE = "A tenant's name is 1 to 63 lower-case letters, digits, _ and -, and begins with a letter or digit."

TenantName = Annotated[str, Meta(pattern=rf"^{_NAME}\Z")]
Tenants = Annotated[str, Meta(pattern=rf"^(\*|{_NAME})\Z")]


class Quota(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """With `*` each tenant gets these amounts to itself. A tenant's own rule overrides the amounts that it gives."""

    tenant: Tenants = EVERY_TENANT
    requests_per_s: Annotated[float, Meta(ge=0.001)] | None = None  # over HTTP, through all gateways together
    queued_runs: Count | None = None
    running_runs: Count | None = None
    tokens_per_day: Count | None = None  # days are UTC
    cost_per_day: Positive | None = None


class InputGuard(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    pattern: str  # for RE2, whose time is linear in the text
    then: Literal["refuse", "strip"] = "refuse"
    tenant: Tenants = EVERY_TENANT
    agent: str = "*"

    def finds(self, texts: list[str]) -> bool:
        return any(self._apply("match_substring_regex", texts))

    def stripped(self, texts: list[str]) -> list[str]:
        return self._apply("replace_substring_regex", texts, replacement="")

    def _apply(self, function: str, texts: list[str], **options: str) -> list[Any]:
        """Many at once, since each call compiles the pattern."""
        from pyarrow import ArrowInvalid, compute  # it has RE2, and is slow to import

        try:
            return list(getattr(compute, function)(texts, pattern=self.pattern, **options).to_pylist())
        except ArrowInvalid as error:
            raise DefinitionError(
                f"Mend the pattern of guard {self.name}: {error}. It is for RE2, with no look-around or back-reference"
            ) from None

    def covers(self, tenant: str, agent: str) -> bool:
        return self.tenant in (EVERY_TENANT, tenant) and fnmatchcase(agent, self.agent)


def check_tenant(name: str) -> str:
    if not (isinstance(name, str) and re.fullmatch(_NAME, name)):
        raise BadRequest(f"{str(name)[:100]!r} cannot name a tenant. {TENANT_RULE}")
    return name


def quota_for(rules: Iterable[Quota], tenant: str) -> Quota:
    amounts: Json = {}
    for rule in sorted(rules, key=lambda rule: rule.tenant != EVERY_TENANT):
        if rule.tenant in (EVERY_TENANT, tenant):
            amounts |= msgspec.to_builtins(rule)
    return msgspec.convert(amounts | {"tenant": tenant}, Quota)


def share(amount: int, partitions: int) -> int:
    """Each partition counts its own runs."""
    return -(-amount // partitions)


def running_caps(rules: tuple[Quota, ...], partitions: int) -> dict[str, int]:
    caps = {rule.tenant: quota_for(rules, rule.tenant).running_runs for rule in rules}
    return {tenant: share(cap, partitions) for tenant, cap in caps.items() if cap}


def screened(texts: list[str], guards: list[InputGuard]) -> list[str]:
    """Stripping may join what is left into a new match, or leave nothing. Such an input is refused."""
    for guard in guards:
        if guard.then == "strip":
            before, texts = texts, guard.stripped(texts)
            if any(text != whole and not text.strip() for whole, text in zip(before, texts, strict=True)):
                raise BadRequest(f"Nothing is left of the input after the guard {guard.name}. Reword it.")
    for guard in guards:
        if guard.finds(texts):
            raise BadRequest(f"The input is refused by the guard {guard.name}. Reword it.")
    return texts
