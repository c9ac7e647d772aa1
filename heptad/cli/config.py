"""`heptad config`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heptad.cli._shared import AsJson, connect, local_time, plain, print_json, print_table, tell
from heptad.errors import Conflict

if TYPE_CHECKING:
    from heptad.core.config import Config
    from heptad.runtime.policies import Applied
    from heptad.session import Session

command = typer.Typer(help="The central policies: limits, breakers, handlers and webhooks.", no_args_is_help=True)

File = Annotated[Path, typer.Argument(metavar="FILE", help="The policies, in YAML.")]
Number = Annotated[int | None, typer.Argument(metavar="[VERSION]", min=0)]


@command.command()
def show(version: Number = None, as_json: AsJson = False) -> None:
    """The policies in service, or an earlier version's, as YAML that can be edited and applied."""
    import yaml

    from heptad.runtime.policies import shown_policies

    with connect(ray=False) as session:
        shown = session.call(shown_policies(session.store, version))
    if as_json:
        print_json(shown)
    else:
        print(
            f"# version {shown['version']}\n{yaml.safe_dump(shown['policies'], sort_keys=False, allow_unicode=True)}",
            end="",
        )


@command.command()
def check(
    file: File,
    replay: Annotated[bool, typer.Option(help="Try new handlers on the archive, which needs the stack.")] = True,
    as_json: AsJson = False,
) -> None:
    """Look for mistakes in a file, and change nothing. Exits with 1 if `apply` would refuse it."""
    from heptad.runtime.policies import check_policies, read_policies

    config, trial = read_policies(file), None
    if replay:
        with connect(ray=False) as session:
            _warn_of_names(session, config)
            trial = session.call(check_policies(session.store, config))
    passed = trial is None or trial.passed
    if as_json:
        print_json({"passed": passed, "trial": trial})
    else:
        print(plain(f"{file} is valid." + (f"\n{trial}" if trial else "")))
    raise typer.Exit(0 if passed else 1)


@command.command()
def apply(
    file: File,
    force: Annotated[bool, typer.Option("--force", help="Even if its handlers fail their trial.")] = False,
    as_json: AsJson = False,
) -> None:
    """Replace the policies with a file's, for the runs that begin from now on."""
    from heptad.runtime.policies import apply_policies, read_policies
    from heptad.session import local_user

    config = read_policies(file)
    with connect(ray=False) as session:
        _warn_of_names(session, config)
        try:
            _report(session.call(apply_policies(session.store, config, local_user(), force)), as_json)
        except Conflict as error:
            raise Conflict(str(error).replace("with force.", "with --force.")) from None


@command.command()
def history(
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many versions to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Who changed what and when, newest first."""
    from heptad.runtime.policies import policy_history

    with connect(ray=False) as session:
        versions = session.call(policy_history(session.store, limit))
    if as_json:
        print_json({"items": versions})
    else:
        rows = [(each.version, local_time(each.created_at), each.author, ", ".join(each.changed)) for each in versions]
        print_table(["VERSION", "APPLIED", "BY", "CHANGED"], rows)


@command.command()
def rollback(version: Number = None, as_json: AsJson = False) -> None:
    """Go back to a version's policies, or to those before the present ones."""
    from heptad.runtime.policies import roll_back
    from heptad.session import local_user

    with connect(ray=False) as session:
        _report(session.call(roll_back(session.store, local_user(), version)), as_json)


def _warn_of_names(session: "Session", config: "Config") -> None:
    from heptad.runtime.policies import unmatched_names

    for warning in session.call(unmatched_names(session.store, config)):
        tell(f"Warning: {warning}")


def _report(applied: "Applied", as_json: bool) -> None:
    if as_json:
        print_json(applied)
        return
    if applied.trial:
        print(plain(applied.trial))
    print(f"Version {applied.version} is in service. Changed: {', '.join(applied.changed) or 'nothing'}.")
