"""An ended run as a row of `heptad.runs`."""

from collections.abc import Callable
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

from msgspec.structs import asdict

from heptad.core.goals import Checks
from heptad.core.report import RunReport
from heptad.core.state import RunState
from heptad.store.finding import words_of

Counts = dict[tuple[str, str], float]  # what a run adds to the tallies, by name and label
_TYPES = {
    "text": "tenant id app agent agent_version definition task status reason end_user parent reaction root_cause"
    " failed_tool error_code topic words request conversation",
    "int4": "turn model_turns calls checks_required checks_ran version",
    "int8": "input_tokens output_tokens",
    "float4": "tool_efficiency memory_relevance confidence",
    "float8": "cost",
    "bool": "checked handed_off has_lesson",
    "timestamptz": "created_at ended_at",
    "bytea": "journal",
}
COLUMNS = {name: kind for kind, names in _TYPES.items() for name in names.split()}
_in_order: Callable[[dict[str, Any]], tuple[Any, ...]] = itemgetter(*COLUMNS)


def run_row(state: RunState, report: RunReport, **stored: Any) -> tuple[Any, ...]:
    """`stored` is what the state does not know: agent_version, journal, request, conversation and turn."""
    request, usage = state.request, state.usage
    assert state.stop is not None and state.ended_at is not None
    checks = state.pursued.verdicts[-1].checks if state.pursued and state.pursued.verdicts else Checks()
    values = {
        **stored,
        **asdict(report),
        "tenant": request.tenant,
        "id": request.id,
        "app": request.app,
        "agent": request.agent,
        "definition": request.definition,
        "task": request.task,
        "status": state.status,
        "reason": state.stop.reason,
        "end_user": request.user,
        "parent": request.parent.run if request.parent else None,
        "created_at": datetime.fromtimestamp(request.at / 1000, UTC),
        "ended_at": datetime.fromtimestamp(state.ended_at / 1000, UTC),
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cost": usage.cost,
        "model_turns": len(state.turns),
        "calls": len(state.steps),
        "checks_required": checks.required,
        "checks_ran": checks.ran,
        "reaction": state.began.reaction if state.began else None,
        "has_lesson": bool(state.lessons),
        "words": words_of(request, state.stop.reason),
        "version": state.version,
        "failed_tool": _storable(report.failed_tool),
        "error_code": _storable(report.error_code),
    }
    return _in_order(values)


def _storable(text: str | None) -> str | None:
    """A model or a tool chose it, and a NUL or too long an index entry would fail the whole batch."""
    return text and text[:100].replace("\0", "")
