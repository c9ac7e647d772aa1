"""The protocol by which an effect runs at most once. There is no I/O here.

1. The owner commits the call, naming it as the run's one claimable effect, and only then sends it.
2. An executor claims it. That succeeds once, and only while the sender owns the run and the call is pending.
3. The executor runs it, and resends the outcome until that is recorded.
4. An owner that got no answer traces the call in the store instead of guessing.
"""

from collections.abc import Callable
from typing import Any, Literal

from heptad.core.calls import Call
from heptad.core.events import Returned
from heptad.core.values import Failure, Outcome
from heptad.store import codec
from heptad.store.partition import Op
from heptad.store.store import run_key


def claim(call: Call, token: str, executor: str, serial: int, lease_ms: int) -> Op:
    """`serial` is new for each message taken up: a resent claim succeeds again, and a repeated message does not."""
    return {
        "op": "claim_effect",
        "run": run_key(call.tenant, call.run),
        "call": call.position,
        "token": token,
        "claimant": f"{executor}#{serial}",
        "owner": executor,
        "lease_ms": lease_ms,
    }


def record(call: Call, outcome: Outcome, final: bool) -> Op:
    """A `final` outcome is the tool's own, and is mailed to the run if that has already given up on the call."""
    event = _as_event(call.position, outcome)
    return {
        "op": "record_effect",
        "run": run_key(call.tenant, call.run),
        "call": call.position,
        "event": event,
        "final": final,
    }


def trace(run: str, token: str, position: int, veto: Failure | None, overdue: bool) -> Op:
    vetoed = veto and _as_event(position, Outcome(error=veto))
    return {"op": "trace_effect", "run": run, "token": token, "call": position, "veto": vetoed, "overdue": overdue}


def traced(reply: list[Any], has_ended: Callable[[str], bool]) -> Outcome | Literal["unclaimed", "running", "gone"]:
    if reply[0] == "recorded":
        event = codec.decode_event(reply[1])
        assert isinstance(event, Returned)
        return event.outcome
    if reply[0] == "lost":
        ended = has_ended(reply[1].partition("#")[0])
        what = "died" if ended else "stopped answering"
        return Outcome(
            error=Failure("transient", "executor_lost", f"Its executor {what} during the call.", ended=ended)
        )
    return reply[0]  # type: ignore[no-any-return]


def _as_event(position: int, outcome: Outcome) -> str:
    return codec.encode(Returned(0, position, outcome, late=True))
