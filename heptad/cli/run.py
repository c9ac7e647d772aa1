"""`heptad run`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from heptad.cli._shared import AgentName, App, AsJson, Context, Quiet, Tenant, User, tell
from heptad.errors import HeptadError

_GOAL = "A structured goal"


def _repeated(name: str, metavar: str, help: str) -> object:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel=_GOAL)


def command(
    app: App,
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="What to do; - reads standard input.")] = None,
    agent: AgentName = None,
    user: User = None,
    context: Context = None,
    conversation: Annotated[str | None, typer.Option(help="Go on with this conversation.")] = None,
    id: Annotated[str | None, typer.Option(help="The same id and request always give the same run.")] = None,
    task: Annotated[str | None, typer.Option(help="The task type, which picks rules and playbooks.")] = None,
    timezone: Annotated[str | None, typer.Option(help="The user's, for relative dates.")] = None,
    if_busy: Annotated[
        Literal["queue", "refuse", "supersede"], typer.Option(help="When the conversation has a run under way.")
    ] = "queue",
    priority: Annotated[int, typer.Option(help="From -99 to 99. Higher goes first.")] = 0,
    fresh: Annotated[bool, typer.Option("--fresh", help="Use no cached tool result.")] = False,
    goal: Annotated[Path | None, _repeated("--goal", "FILE", "A goal in YAML or JSON.")] = None,
    constraint: Annotated[list[str] | None, _repeated("--constraint", "CONDITION", "Must hold throughout.")] = None,
    success: Annotated[list[str] | None, _repeated("--success", "CONDITION", "Must hold at the end.")] = None,
    prefer: Annotated[list[str] | None, _repeated("--prefer", "NAME=WEIGHT", "Weights sum to 1.")] = None,
    input: Annotated[list[str] | None, _repeated("--input", "NAME=VALUE", "One of the goal's inputs.")] = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
    tenant: Tenant = "default",
) -> None:
    """Run an agent once, and print its answer.

    Exits with 0 if the run succeeded, 1 if it did not, and 3 if it waits for a person. Ctrl-C cancels it.
    """
    from heptad.apps import choose_agent, load_app
    from heptad.cli._desk import open_desk
    from heptad.cli._requests import context_for, goal_for
    from heptad.cli._watch import Watcher, at_terminal, finish, show_step
    from heptad.runtime.admission import new_id
    from heptad.runtime.requests import MAX_REQUEST_BYTES, RunRequest, from_python

    chosen = choose_agent(load_app(app), agent)
    text = sys.stdin.read(MAX_REQUEST_BYTES + 1) if text == "-" else text
    request = from_python(
        RunRequest,
        agent=chosen.name,
        input=goal_for(chosen, text, goal, constraint or [], success or [], prefer or [], input or []),
        id=id,
        user=user,
        context=context_for(chosen, context),
        conversation=conversation,
        task=task,
        timezone=timezone,
        if_busy=if_busy,
        priority=priority,
        fresh=fresh,
    )
    run = id or new_id()
    with open_desk(tenant, ray=True, agent=chosen) as desk:
        watcher = Watcher(desk, None if quiet else show_step)
        try:
            run = desk.submit(chosen, request, run).id
            view = watcher.attend(run) if at_terminal() else watcher.follow(run)
        except KeyboardInterrupt:
            with suppress(HeptadError):
                tell(f"\nCancelling run {desk.cancel(run).id}. Ctrl-C again stops waiting for it.")
                desk.cancel(run, wait=True)
            raise
        finish(view, tenant, as_json, quiet)
