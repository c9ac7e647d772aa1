"""`heptad report`."""

import time
from typing import Annotated

import typer

from heptad.cli._shared import AsJson, Tenant, connect, plain, print_json


def command(
    days: Annotated[float, typer.Option(min=0.001, max=3650, help="How far back to look.")] = 7,
    agent: Annotated[str | None, typer.Option(help="Only this agent.")] = None,
    top: Annotated[int, typer.Option(min=1, max=1000, help="How many kinds of failure to show.")] = 5,
    tenant: Tenant = "default",
    as_json: AsJson = False,
) -> None:
    """The period's commonest failures, and what to change."""
    from heptad.observe.failures import failure_report

    with connect(ray=False) as session:
        now = time.time()
        report = session.call(failure_report(session.store, tenant, now - 86400 * days, now, agent, top))
    if as_json:
        return print_json(report)
    print(f"{report.failed:,} of {report.runs:,} runs failed in the last {days:g} days.")
    for rank, each in enumerate(report.patterns, 1):
        where = f", after {each.tool} failed with {each.code}" if each.tool else ""
        print(plain(f"\n{rank}. {each.agent}: {each.reason}{where} (runs: {each.runs:,}; cause: {each.root_cause})"))
        print(plain(f"   {each.change}\n   See: heptad runs explain {each.example}"))
    if report.lessons:
        print("\nLessons that a person approved:")
    for lesson in report.lessons:
        print(plain(f"- {lesson.agent} (run {lesson.run}): {lesson.text}"))
    return None
