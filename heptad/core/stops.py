"""Every reason for which a run can end, with its code and the status that it gives."""

from typing import Literal

from heptad.core.values import Stop

Status = Literal["queued", "running", "waiting", "succeeded", "failed", "cancelled"]
ENDED: tuple[Status, ...] = ("succeeded", "failed", "cancelled")

REASONS: dict[str, tuple[str, Status]] = {
    "completed": ("OK-000", "succeeded"),
    "cancelled": ("HC-001", "cancelled"),
    "superseded": ("HC-002", "cancelled"),
    "rejected": ("HC-003", "cancelled"),
    "timeout": ("TC-001", "failed"),
    "constraint_violated": ("TC-002", "failed"),
    "turn_limit": ("TC-003", "failed"),
    "call_limit": ("TC-004", "failed"),
    "token_budget": ("TC-005", "failed"),
    "cost_budget": ("TC-006", "failed"),
    "review_limit": ("TC-007", "failed"),
    "invalid_output": ("FC-001", "failed"),
    "unknown_tool": ("FC-002", "failed"),
    "no_progress": ("FC-003", "failed"),
    "repeated_failure": ("FC-004", "failed"),
    "futile": ("FC-005", "failed"),
    "missing_input": ("EC-001", "failed"),
    "model_error": ("EC-002", "failed"),
    "tool_error": ("EC-003", "failed"),
    "crashed_owner": ("EC-004", "failed"),
    "missing_verdict": ("EC-005", "failed"),
    "unverified": ("EC-006", "failed"),
    "plan_failed": ("EC-007", "failed"),
    "infeasible": ("EC-008", "failed"),
    "context_overflow": ("EC-009", "failed"),
    "internal_error": ("EC-099", "failed"),
}


def stop(reason: str, message: str) -> Stop:
    return Stop(REASONS[reason][0], reason, message)
