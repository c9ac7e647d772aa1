"""The audit trail: what happened in a run and who decided it, with none of its payloads."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from hashlib import md5
from typing import Any

import msgspec

from heptad.core import events as e
from heptad.core.state import RunState
from heptad.core.values import Failure

Said = tuple[int, int, str, str]  # the call that it opens or closes, its step, what it is about, and how that went
_Teller = Callable[[Any, int, Sequence[Any]], Said]
_encode = msgspec.json.Encoder().encode


def trace_id(tenant: str, run: str) -> int:
    """Children share their ancestor's. The view `heptad.audit` works out both ids in the same way."""
    return int(md5(f"{tenant}:{run.partition('~')[0]}".encode(), usedforsecurity=False).hexdigest(), 16)


def span_id(tenant: str, run: str, position: int) -> int:
    return int(md5(f"{tenant}:{run}:{position}".encode(), usedforsecurity=False).hexdigest()[:16], 16)


def audit_row(journal: Sequence[e.Event], state: RunState, version: str, conversation: str | None) -> tuple[Any, ...]:
    request, entries = state.request, []
    for position, event in enumerate(journal):
        tag, tell = event.__struct_config__.tag, _TELLERS.get(type(event))
        entries.append(
            (tag, event.at - request.at, *tell(event, position, journal)) if tell else (tag, event.at - request.at)
        )
    events = _encode(entries).decode().replace("\\u0000", "\\ufffd")  # jsonb refuses NUL
    began = datetime.fromtimestamp(request.at / 1000, UTC)
    ended = datetime.fromtimestamp((state.ended_at or state.at) / 1000, UTC)
    return request.tenant, request.id, conversation, request.agent, version, began, ended, events


def _code(error: Failure | None) -> str:
    return error.code[:64] if error else ""


def _planned(event: e.Planned, at: int, _: Sequence[Any]) -> Said:
    return 0, at, event.tool[:64], event.by


def _returned(event: e.Returned, _: int, journal: Sequence[Any]) -> Said:
    return event.call, journal[event.call].step, journal[event.call].tool, _code(event.outcome.error)


def _reviewed(event: e.Reviewed, _: int, journal: Sequence[Any]) -> Said:
    edited = ", with edits" if event.arguments is not None else ""
    by = "the user" if event.decision == "answer" else event.by  # the audit outlives a user's erasure
    return event.call, journal[event.call].step, journal[event.call].kind, f"{event.decision} by {by}{edited}"


def _settled(event: e.Settled, _: int, journal: Sequence[Any]) -> Said:
    reason = "decided" if " decided: " in event.reason else event.reason
    return (
        0,
        event.step,
        journal[event.step].tool[:64],
        f"{reason} {_code(event.outcome.error if event.outcome else None)}".strip(),
    )


_TELLERS: dict[type[e.Event], _Teller] = {
    e.Admitted: lambda event, *_: (0, 0, event.definition, event.task),
    e.Began: lambda event, *_: (0, 0, "", f"configuration {event.config}"),
    e.Asked: lambda event, at, _: (at, event.step, event.purpose, ""),
    e.Replied: lambda event, *_: (event.call, 0, "", event.reply.finish),
    e.AskFailed: lambda event, *_: (event.call, 0, "", _code(event.error)),
    e.Sought: lambda event, at, _: (at, 0, event.service, ""),
    e.Advised: lambda event, _, journal: (event.call, 0, journal[event.call].service, _code(event.error)),
    e.Planned: _planned,
    e.Called: lambda event, at, _: (at, event.step, event.tool, event.purpose),
    e.Spawned: lambda event, at, _: (at, event.step, event.tool, ""),
    e.Returned: _returned,
    e.ReviewOpened: lambda event, at, _: (at, event.step, event.kind, ""),
    e.Reviewed: _reviewed,
    e.Withdrawn: lambda event, *_: (event.call, 0, "", ""),
    e.Retrying: lambda event, *_: (
        0,
        event.step,
        event.tool,
        "decided" if " decided: " in event.reason else event.reason,
    ),
    e.Settled: _settled,
    e.Guarded: lambda event, *_: (0, 0, event.tool, event.reason),
    e.Warned: lambda event, *_: (0, 0, event.fuse, ""),
    e.Understood: lambda event, *_: (0, 0, event.source, ", ".join(event.inputs)),
    e.Assessed: lambda event, *_: (0, 0, "", ", ".join(event.missing)),
    e.Moved: lambda event, *_: (0, 0, event.standing.state, event.reason),
    e.PlanMade: lambda event, *_: (0, 0, event.playbook or "", event.reason),
    e.Skipped: lambda event, *_: (0, 0, event.name, ""),
    e.Reflected: lambda event, *_: (0, event.step, event.code, event.signal.kind if event.signal else ""),
    e.Checked: lambda event, *_: (0, 0, "", f"{event.checks.passed} of {event.checks.required} passed"),
    e.Stopping: lambda event, *_: (0, 0, event.stop.reason, event.stop.code),
    e.Stopped: lambda event, *_: (0, 0, event.stop.reason, event.stop.code),
}
