"""The failure report: a period's commonest ways to fail, and what to change for each."""

import msgspec

from heptad.core.fold import fold
from heptad.core.redaction import ALWAYS
from heptad.observe.tallies import sums
from heptad.store import codec
from heptad.store.store import Store

_MOST_LESSONS = 20
_BY_REASON = {
    "bad_feedback": "These ended well by their own account. Add a criterion or a validator that sees the fault.",
    "timeout": "Find the slow step with `heptad runs explain`. Shorten that tool's timeout_s, or raise the run's.",
    "turn_limit": "Cover this goal with a playbook, or say in the instructions when to give up. Or raise max_turns.",
    "call_limit": "Give the model a tool that does this in bulk, or raise max_calls.",
    "token_budget": "Make tools return less, or raise max_tokens.",
    "cost_budget": "Use a cheaper model or a playbook for this goal, or raise max_cost.",
    "review_limit": "Narrow the approval conditions, or raise max_reviews.",
    "invalid_output": "Check the server's tool parser and the model's output limit, or use a stronger model.",
    "unknown_tool": "The model wants a tool that it lacks. Add it, or say in the instructions what to do without it.",
    "no_progress": "Make the tool's result say what to do next; or, if it is meant to be polled, set polling=True.",
    "futile": "The termination model gave up on these. Read some, and retrain it if it was wrong.",
    "missing_input": "Users leave out a required input. Give it a clearer question, or have the caller supply it.",
    "infeasible": "These goals met a risk that refuses them. Tell users of that limit before they ask.",
    "constraint_violated": "No option fitted a hard constraint. Make it a preference, or add a branch for that case.",
    "model_error": "Check the model's endpoint, key and rate limit, and list a second model to fall back on.",
    "context_overflow": "Shorten the instructions or the tool list, or use a model with a larger window.",
    "missing_verdict": "A validator failed or gave no verdict. Mend it: its error is in the run's events.",
    "unverified": "The answers failed their checks. Say in the instructions what they test, or raise max_corrections.",
    "plan_failed": "Give the failing step a fallback, or mark it optional.",
    "crashed_owner": "These runs killed their instance. Look for very large values, and at the instance's log.",
    "internal_error": "This is a fault in Heptad. The instance's log has the traceback.",
}
_BY_CODE = {
    "bad_arguments": "Describe the parameters of {tool} better, with an example of each.",
    "timeout": "{tool} is too slow. Mend it, raise its timeout_s, or give it a fallback.",
    "breaker_open": "{tool} was down. Give it a standby address or a fallback.",
    "precondition_failed": "Say in the description of {tool} what must be done before it.",
    "forbidden": "The role forbids {tool} at that point. Say so in that state's instructions, or allow it.",
}
_BY_CAUSE = {
    "tool": "{tool} fails with {code}. Mend it, or give it a handler or a fallback.",
    "data": "{tool} answers {code}. Make that error say what to do instead, or add a reflection case for it.",
}


class Pattern(msgspec.Struct, frozen=True):
    agent: str
    reason: str
    root_cause: str
    tool: str | None
    code: str | None
    runs: int
    example: str
    change: str


class Lesson(msgspec.Struct, frozen=True):
    agent: str
    run: str
    text: str


class FailureReport(msgspec.Struct, frozen=True):
    runs: int
    failed: int
    patterns: list[Pattern]
    lessons: list[Lesson]  # the latest that a person approved


async def failure_report(
    store: Store, tenant: str, since: float, until: float, agent: str | None, top: int = 5
) -> FailureReport:
    wanted = {"tenant": tenant, "since": since, "until": until, "agent": agent, "top": top}
    sql = """
        WITH period AS NOT MATERIALIZED (
            SELECT * FROM heptad.runs
            WHERE tenant = %(tenant)s AND created_at BETWEEN to_timestamp(%(since)s) AND to_timestamp(%(until)s)
              AND agent = coalesce(%(agent)s, agent) AND task <> 'loadtest'
        ), failed AS (
            SELECT id, agent, reason, root_cause, failed_tool, error_code FROM period WHERE status = 'failed'
            UNION ALL
            SELECT id, agent, 'bad_feedback', root_cause, NULL, NULL FROM period
            WHERE status = 'succeeded'
              AND id IN (SELECT run FROM heptad.feedback WHERE tenant = %(tenant)s AND NOT success)
        )
        SELECT agent, reason, root_cause, failed_tool, error_code, count(*), max(id), (sum(count(*)) OVER ())::int8
        FROM failed GROUP BY 1, 2, 3, 4, 5 ORDER BY 6 DESC, 1, 2, 3, 4, 5 LIMIT %(top)s
    """
    rows = await store.archive.query(sql, wanted)
    patterns = [Pattern(*row[:7], _change(*row[1:5])) for row in rows]  # type: ignore[call-arg]
    tallied = await sums(store, tenant, since, until)
    runs = sum(each.total("runs") for whose, each in tallied.items() if agent in (None, whose.agent))
    return FailureReport(
        int(runs), rows[0][7] if rows else 0, patterns, await _lessons(store, tenant, since, until, agent)
    )


def _change(reason: str, cause: str, tool: str | None, code: str | None) -> str:
    blames_tool = tool and reason in ("repeated_failure", "tool_error", "plan_failed", "no_progress", "turn_limit")
    advice = blames_tool and (_BY_CODE.get(code or "") or _BY_CAUSE.get(cause))
    return (
        advice.format(tool=tool, code=code)
        if advice
        else _BY_REASON.get(reason, "Read one with `heptad runs explain`.")
    )


async def _lessons(store: Store, tenant: str, since: float, until: float, agent: str | None) -> list[Lesson]:
    sql = (
        "SELECT journal FROM heptad.runs WHERE has_lesson AND tenant = %s AND agent = coalesce(%s, agent)"
        " AND created_at BETWEEN to_timestamp(%s) AND to_timestamp(%s) ORDER BY created_at DESC LIMIT %s"
    )
    lessons = []
    for (journal,) in await store.archive.query(sql, [tenant, agent, since, until, _MOST_LESSONS]):
        state = fold(await codec.load_events(store.blobs, tenant, journal.decode()))
        lessons += [Lesson(state.request.agent, state.request.id, ALWAYS.text(text)) for text in state.lessons]
    return lessons
