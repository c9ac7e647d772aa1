"""What a call must pass before it runs, shared by all of a tool's replicas: breaker, quota and rate."""

import asyncio
import time

from heptad.core.config import ToolPolicy
from heptad.core.values import Failure
from heptad.store.partition import Partition

_TRUST_CLOSED_S = 1.0  # for this long a replica that has heard of a closed breaker does not ask again
_PROBE = -1


class Turned(Exception):
    """The call was turned away, and did not run."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


class Guards:
    def __init__(self, partition: Partition, name: str, tool: str) -> None:
        self._partition, self._name, self._tool = partition, name, tool
        self._closed_until = 0.0
        self._successes = 0

    def idle(self, policy: ToolPolicy) -> bool:
        """Whether `admit` has nothing to ask."""
        return not (policy.rate_per_s or policy.quota_per_day) and time.monotonic() < self._closed_until

    async def admit(self, policy: ToolPolicy, run: str, patience_s: float) -> bool:
        """Whether this call is the probe of an open breaker."""
        probe = False
        if time.monotonic() > self._closed_until and (wait_ms := await self._report(policy, asking=True)):
            probe = wait_ms == _PROBE or "throttle" in policy.degrade
            if wait_ms != _PROBE and not (probe and await self._pace("throttle", policy.throttle_per_s, patience_s)):
                message = f"{self._tool} keeps failing, so it is being left alone."
                raise Turned(Failure("transient", "breaker_open", message, True, retry_after_s=wait_ms / 1000))
        if policy.rate_per_s and not await self._pace("rate", policy.rate_per_s, patience_s):
            message = f"{self._tool} takes {policy.rate_per_s:g} calls a second."
            raise Turned(Failure("transient", "rate_limited", message, True, retry_after_s=patience_s))
        if policy.quota_per_day:
            op = {"op": "spend_quota", "name": self._name, "run": run, "per_day": policy.quota_per_day}
            if not await self._partition.call(op, None):
                message = f"{self._tool} has had its {policy.quota_per_day} calls for today (UTC)."
                raise Turned(Failure("business", "quota_exhausted", message, unapplied=True))
        return probe

    async def tell(self, policy: ToolPolicy, error: Failure | None, probe: bool) -> None:
        """Only transient failures count, so one caller's bad arguments cannot shut the tool for everyone.

        A fault may be the caller's doing or the tool's, so it counts neither way, and a probe that meets one is void.
        """
        if error and error.kind == "fault":
            return
        failure = ("timeout" if error.code == "timeout" else "error") if error and error.kind == "transient" else None
        self._successes += failure is None
        if failure or probe:
            await self._report(policy, failure=failure, probed=probe)

    async def _report(self, policy: ToolPolicy, **news: object) -> int:
        op = {
            "op": "breaker",
            "name": self._name,
            "successes": self._successes,
            "timeouts": policy.breaker_timeouts,
            "failure_rate": policy.breaker_failure_rate,
            "min_calls": policy.breaker_min_calls,
            "window_ms": int(1000 * policy.breaker_window_s),
            "open_ms": max(1, int(1000 * policy.breaker_open_s)),
        }
        self._successes = 0
        wait_ms: int = await self._partition.call(op | news, None)
        self._closed_until = 0.0 if wait_ms else time.monotonic() + _TRUST_CLOSED_S
        return wait_ms

    async def _pace(self, bucket: str, per_s: float, patience_s: float) -> bool:
        op = {"op": "pace", "name": f"{bucket}:{self._name}", "per_s": per_s, "most_ms": int(1000 * patience_s)}
        granted, wait_ms = await self._partition.call(op, None)
        if granted and wait_ms:
            await asyncio.sleep(wait_ms / 1000)
        return bool(granted)
