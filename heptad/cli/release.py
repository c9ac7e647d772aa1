"""`heptad release`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heptad.cli._shared import App, AsJson, connect, plain, print_json

if TYPE_CHECKING:
    from heptad.core.releases import Release
    from heptad.runtime.releases import ReleaseView

command = typer.Typer(no_args_is_help=True, help="Give a new version of an agent its traffic, in stages or at once.")
AgentName = Annotated[str, typer.Argument(metavar="AGENT")]
AppName = Annotated[str | None, typer.Option("--app", help="Needed only if two apps have an agent of this name.")]


@command.command()
def start(
    app: App,
    agent: Annotated[str | None, typer.Option(help="Which of the app's agents.")] = None,
    now: Annotated[bool, typer.Option("--now", help="Take all traffic at once, with no check.")] = False,
    pace: Annotated[Path | None, typer.Option(help="A YAML file of stage lengths, shares and margins.")] = None,
) -> None:
    """Release this code in place of the version that is in service."""
    from heptad.apps import choose_agent, load_app
    from heptad.core.releases import Pace
    from heptad.runtime.releases import start_release
    from heptad.session import local_user
    from heptad.yaml_files import read_yaml

    if now and pace:
        raise typer.BadParameter("A release with --now has no stages, so it takes no --pace.")
    chosen, stages = choose_agent(load_app(app), agent), None if now else read_yaml(pace, Pace) if pace else Pace()
    with connect() as session:

        async def begin() -> "Release":
            target = await session.deployer.stage(chosen)
            return await start_release(session.store, target, stages, local_user())

        _say(session.call(begin()))


@command.command("list")
def list_releases(as_json: AsJson = False) -> None:
    """Each release, with the evidence of its current step."""
    from heptad.runtime.releases import release_views

    with connect(ray=False) as session:
        views = session.call(release_views(session.store))
    if as_json:
        print_json(views)
    else:
        print(plain("\n\n".join(map(_describe, views))) or "There is no release.")


@command.command()
def advance(agent: AgentName, app: AppName = None) -> None:
    """Take the next step now, whatever the evidence."""
    from heptad.runtime.releases import advance_release
    from heptad.session import local_user

    with connect(ray=False) as session:
        _say(session.call(advance_release(session.store, agent, local_user(), app)))


@command.command()
def rollback(agent: AgentName, app: AppName = None) -> None:
    """Give all traffic back to the old version."""
    from heptad.runtime.releases import roll_back_release
    from heptad.session import local_user

    with connect(ray=False) as session:
        _say(session.call(roll_back_release(session.store, agent, local_user(), app)))


def _say(release: "Release") -> None:
    print(plain(_headline(release.agent, release.old.version, release.new.version, release.stage, release.share)))


def _headline(agent: str, old: str, new: str, stage: str, share: int) -> str:
    return f"{agent} {old} → {new}: {stage.replace('_', ' ')}, with {share}% of traffic on {new}."


def _describe(view: "ReleaseView") -> str:
    lines = [f"{_headline(view.agent, view.old_version, view.new_version, view.stage, view.share)} {view.reason}"]
    for signal in sorted(view.old.keys() | view.new.keys()):
        old, new = ("{:,} of {:,}".format(*rates.get(signal, (0, 0))) for rates in (view.old, view.new))
        lines.append(f"  {signal}: {old} on {view.old_version}; {new} on {view.new_version}")
    return "\n".join(lines)
