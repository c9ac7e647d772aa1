"""`heptad runs`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from heptad.cli._shared import (
    AgentName,
    App,
    AsJson,
    Quiet,
    Tenant,
    connect,
    has_subcommand,
    local_time,
    plain,
    print_fields,
    print_json,
    print_table,
    tell,
    write_output,
)

command = typer.Typer(help="Look into runs, and act on them. Alone, it lists the latest.")

RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]
Status = StrEnum("Status", "queued running waiting succeeded failed cancelled")
Verdict = StrEnum("Verdict", "good bad")


@command.command("list")
def list_runs(
    context: typer.Context,
    status: Status | None = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 20,
    as_json: AsJson = False,
    tenant: Tenant = "default",
) -> None:
    """The latest runs, newest first."""
    if has_subcommand(context):
        return
    from heptad.cli._desk import open_desk

    with open_desk(tenant) as desk:
        views = desk.latest(limit, status and status.value, agent)
    if as_json:
        print_json({"items": views})
        return
    rows = [
        (v.id, v.agent, v.status, v.stop and v.stop.reason, v.user, local_time(v.created_at), v.usage.total_tokens)
        for v in views
    ]
    print_table(["RUN", "AGENT", "STATUS", "REASON", "USER", "CREATED", "TOKENS"], rows)


command.callback(invoke_without_command=True, help=command.info.help)(list_runs)


@command.command()
def show(run: RunId, as_json: AsJson = False, tenant: Tenant = "default") -> None:
    """How a run stands: its input, output, reason for stopping, usage and outcome."""
    from heptad.cli._desk import open_desk
    from heptad.cli._watch import output_text, question_of, usage_text
    from heptad.core.explain import as_call
    from heptad.core.state_diff import short_json

    with open_desk(tenant) as desk:
        view = desk.get(run)
        if as_json:
            print_json(view)
            return
        request, report = desk.events(run)[0], view.stop and desk.report(run)
    checks, stop, efficiency = view.checks, view.stop, report.tool_efficiency if report else None
    done = [
        f"{as_call(step.tool, step.arguments)}: "
        + ("uncertain" if step.uncertain else step.error or short_json(step.result))
        for step in view.partial
    ]
    print_fields(
        {
            "run": view.id,
            "agent": view.agent,
            "status": view.status,
            "stop": stop and f"{stop.reason} ({stop.code}). {stop.message}",
            "user": view.user,
            "conversation": view.conversation,
            "parent": view.parent,
            "behind": view.blocked_by,
            "created": local_time(view.created_at),
            "took": view.ended_at and f"{view.ended_at - view.created_at:.2f} s",
            "usage": usage_text(view),
            "checks": f"{checks.passed} of {checks.required} passed" if checks.required else None,
            "outcome": report and report.outcome + (f", from {report.outcome_from}" if report.outcome_from else ""),
            "efficiency": None if efficiency is None else f"{efficiency:.0%} of calls",
            "root cause": report.root_cause if report and report.root_cause != "none" else None,
            "input": request["input"],
            "output": output_text(view) if view.status == "succeeded" else None,
            "calls": "\n".join(done),
            "reviews": "\n".join(f"{review.id}: {question_of(review)}" for review in view.reviews),
        }
    )


@command.command()
def events(
    run: RunId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends or waits.")] = False,
    tenant: Tenant = "default",
) -> None:
    """A run's events, as one JSON object a line."""
    from heptad.cli._desk import open_desk

    with open_desk(tenant) as desk:
        for event in desk.follow(run, -1) if follow else desk.events(run):
            print_json(event)


@command.command()
def explain(run: RunId, as_json: AsJson = False, tenant: Tenant = "default") -> None:
    """What was decided at each step and why, in plain words."""
    from heptad.cli._desk import open_desk
    from heptad.cli._watch import step_text
    from heptad.core.explain import explain

    with open_desk(tenant) as desk:
        lines = list(explain(desk.events(run)))
    if as_json:
        print_json([line._asdict() for line in lines])
    else:
        print("\n".join(f"{line.position:4}{step_text(line)}" for line in lines))


@command.command()
def cancel(
    run: RunId,
    force: Annotated[bool, typer.Option("--force", help="Undo nothing, and run no clean-up hooks.")] = False,
    as_json: AsJson = False,
    tenant: Tenant = "default",
) -> None:
    """Stop a run, and wait until it has."""
    from heptad.cli._desk import open_desk
    from heptad.cli._watch import tell_ending

    with open_desk(tenant) as desk:
        if (view := desk.cancel(run, force)).stop is None:  # only its instance can end it
            with open_desk(tenant, ray=True):
                view = desk.cancel(run, force, wait=True)
    tell_ending(view, tenant)
    if as_json:
        print_json(view)


@command.command()
def replay(run: RunId, as_json: AsJson = False, tenant: Tenant = "default") -> None:
    """Fold a run's journal again, and show what each event changed in its state. Nothing is called."""
    from heptad.cli._desk import shown_replay
    from heptad.core.state_diff import Change, as_line

    for event, changes in shown_replay(tenant, run):
        if as_json:
            print_json({"position": event["position"], "type": event["type"], "changes": changes})
            continue
        print(f"{event['position']:4}  {event['type']}")
        for change in changes:
            print(plain(f"        {as_line(Change(**change))}"))


@command.command()
def prompt(
    run: RunId,
    turn: Annotated[int | None, typer.Option(help="The model's turn, from 1. By default, the last call.")] = None,
    at: Annotated[int | None, typer.Option(help="Or the position of any `asked` event.")] = None,
    unmasked: Annotated[bool, typer.Option("--unmasked", help="Exactly as sent, with personal data.")] = False,
    as_json: AsJson = False,
    tenant: Tenant = "default",
) -> None:
    """The messages and tools that the model was sent."""
    from heptad.cli._desk import prompt_of

    sent = prompt_of(tenant, run, turn, at, unmasked)
    if as_json:
        print_json(sent)
        return
    for message in sent["messages"]:
        calls = [f"{c['function']['name']} {c['function']['arguments']}" for c in message.get("tool_calls") or ()]
        print(plain("\n".join(map(str, filter(None, [f"[{message['role']}]", message.get("content"), *calls])))) + "\n")
    print(plain(f"[tools] {', '.join(tool['function']['name'] for tool in sent['tools']) or 'none'}"))


@command.command()
def fork(
    run: RunId,
    app: App,
    turn: Annotated[int, typer.Option(min=1, help="The first turn to do again.")] = 1,
    instructions: Annotated[str | None, typer.Option(help="In place of the agent's.")] = None,
    agent: AgentName = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
    tenant: Tenant = "default",
) -> None:
    """Run again from a turn, with the app's model and code as they are now. Each effect needs an approval."""
    from heptad.apps import choose_agent, load_app
    from heptad.cli._desk import open_desk
    from heptad.cli._watch import Watcher, at_terminal, finish, show_step
    from heptad.runtime.requests import ForkRequest, from_python

    agents, request = load_app(app), from_python(ForkRequest, turn=turn, instructions=instructions)
    with open_desk(tenant, ray=True) as desk:
        chosen = choose_agent([each for top in agents for each in top.family()], agent or desk.get(run).agent)
        watcher, new = Watcher(desk, None if quiet else show_step), desk.fork(chosen, run, request).id
        finish(watcher.attend(new) if at_terminal() else watcher.follow(new), tenant, as_json, quiet)


@command.command()
def export(
    run: RunId,
    app: App,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, standard output.")] = None,
    tenant: Tenant = "default",
) -> None:
    """Write a run as a pytest test that needs no servers."""
    from heptad.apps import choose_agent, load_app
    from heptad.cli._export import as_test

    agents = [each for top in load_app(app) for each in top.family()]
    with connect(ray=False) as session:
        agent = choose_agent(agents, session.call(session.runs.get(tenant, run)).agent)
        redactor = session.call(session.runs.redactor())
        test = as_test(run, app, agent, lambda each: session.call(session.runs.journal(tenant, each)), redactor)
    write_output(test, out)


@command.command()
def feedback(
    run: RunId,
    outcome: Annotated[Verdict, typer.Argument(help="How it really went.")],
    note: str = "",
    tenant: Tenant = "default",
) -> None:
    """Record a run's real outcome, even days later. Reports and training use it."""
    from heptad.cli._desk import open_desk
    from heptad.runtime.feedback import Feedback
    from heptad.runtime.requests import from_python

    with open_desk(tenant) as desk:
        desk.feedback(run, from_python(Feedback, success=outcome.value == "good", note=note))
    tell(f"Recorded for run {run}: {outcome.value}.")
