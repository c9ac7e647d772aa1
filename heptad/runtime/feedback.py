"""How a run really went: feedback, even days later, and the report that draws on it."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from heptad.core.fold import fold
from heptad.core.report import RunReport, report
from heptad.core.state import RunState
from heptad.errors import Conflict
from heptad.runtime.requests import Label, signed
from heptad.runtime.runs import Runs


class Feedback(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    success: bool
    note: Annotated[str, Meta(max_length=10_000, pattern=r"^[^\x00]*\Z")] = ""
    by: Label | None = None


class Report(RunReport, frozen=True, kw_only=True, omit_defaults=False):
    run: str
    outcome: Literal["good", "bad", "unknown"]
    outcome_from: Literal["feedback", "checks", "next_message"] | None


async def give_feedback(runs: Runs, tenant: str, run: str, feedback: Feedback, caller: str) -> None:
    """It takes the place of any earlier feedback on this run."""
    if (await runs.get(tenant, run)).stop is None:
        raise Conflict(f"Run {run} has not ended, so it has no outcome yet.")
    sql = (
        "INSERT INTO heptad.feedback (tenant, run, success, note, author) VALUES (%s, %s, %s, %s, %s)"
        " ON CONFLICT (tenant, run) DO UPDATE"
        " SET success = excluded.success, note = excluded.note, author = excluded.author, given_at = now()"
    )
    await runs.store.archive.query(sql, [tenant, run, feedback.success, feedback.note, signed(feedback.by, caller)])


async def run_report(runs: Runs, tenant: str, run: str) -> Report:
    state = fold(await runs.journal(tenant, run))
    sql = """
        SELECT (SELECT success FROM heptad.feedback WHERE tenant = %(tenant)s AND run = %(run)s),
               (SELECT thanked FROM heptad.outcomes WHERE tenant = %(tenant)s AND id = %(run)s)
    """
    [(told, thanked)] = await runs.store.archive.query(sql, {"tenant": tenant, "run": run})
    return judged(state, told, thanked)


def judged(state: RunState, told: bool | None, thanked: bool | None) -> Report:
    own = report(state)
    verdicts = {"feedback": told, "checks": own.checked, "next_message": thanked}
    source = next((source for source, verdict in verdicts.items() if verdict is not None), None)
    outcome = "unknown" if source is None else "good" if verdicts[source] else "bad"
    fields = msgspec.structs.asdict(own) | {"run": state.request.id, "outcome": outcome, "outcome_from": source}
    return msgspec.convert(fields, Report)
