"""`heptad models`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, get_args

import typer

from heptad.cli._learning import ForAgent, Kind, KindName, author, show_evaluation, train_from_archive
from heptad.cli._shared import AsJson, Tenant, connect, local_time, plain, print_json, print_table, write_output
from heptad.errors import Conflict

command = typer.Typer(help="The versions of the router and the termination model.")

Version = Annotated[int, typer.Argument(metavar="VERSION", min=1, max=2**31 - 1)]


@command.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_()


@command.command("list")
def list_(tenant: Tenant = "default", as_json: AsJson = False) -> None:
    """Every version, newest first."""
    from heptad.runtime.learned_models import list_versions

    with connect(ray=False) as session:
        versions = session.call(list_versions(session.store, tenant))
    if as_json:
        print_json({"items": versions})
    elif not versions:
        print("There are no models. Train one with `heptad train router` or `heptad train termination`.")
    else:
        states = ["in service" if each.in_service else each.objection for each in versions]
        rows = [(v.kind, v.version, v.agent, local_time(v.created_at), f"{v.score:.1%}") for v in versions]
        print_table(
            ("KIND", "VERSION", "AGENT", "TRAINED", "SCORE", "STATE"),
            [(*row, state) for row, state in zip(rows, states, strict=True)],
        )


@command.command()
def report(
    kind: Kind,
    version: Version,
    out: Annotated[Path | None, typer.Option(help="Write it as HTML, with its charts.")] = None,
    tenant: Tenant = "default",
) -> None:
    """How a version did on the tasks that were held back from it."""
    from heptad.models.evaluation import as_html
    from heptad.models.registry import evaluation_of

    with connect(ray=False) as session:
        evaluation = session.call(evaluation_of(session.store, tenant, kind, version))
    if out:
        write_output(as_html(evaluation), out)
    else:
        show_evaluation(evaluation)


@command.command()
def add(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `heptad train` wrote.")],
    agent: ForAgent = None,
    tenant: Tenant = "default",
) -> None:
    """Add a model that was trained from files."""
    from heptad.models.evaluation import Trained
    from heptad.models.folders import read_evaluation, read_model
    from heptad.models.kinds import check_model
    from heptad.models.registry import add_version, title

    (data, name), evaluation = read_model(folder), read_evaluation(folder)
    check_model(evaluation.kind, data, name)
    with connect(ray=False) as session:
        added = add_version(session.store, tenant, agent or "*", Trained(data, evaluation), None, author())
        print(f"{title(evaluation.kind, session.call(added))} is added.")


@command.command()
def promote(kind: Kind, version: Version, tenant: Tenant = "default") -> None:
    """Put a version into service, if it beat the one that is. Runs that begin from now on use it."""
    from heptad.models.registry import title
    from heptad.runtime import learned_models

    with connect(ray=False) as session:
        session.call(learned_models.promote(session.store, tenant, kind, version, author()))
    print(f"{title(kind, version)} is in service.")


@command.command()
def rollback(kind: Kind, agent: ForAgent = None, tenant: Tenant = "default") -> None:
    """Undo the last promotion."""
    from heptad.models.registry import title
    from heptad.runtime.learned_models import roll_back

    with connect(ray=False) as session:
        version = session.call(roll_back(session.store, tenant, kind, agent or "*", author()))
    print(f"{title(kind, version)} is in service." if version else f"No {kind} model is in service.")


@command.command()
def retrain(
    agent: ForAgent = None,
    days: Annotated[int, typer.Option(min=1, max=36_500, help="Use the runs of the last so many days.")] = 90,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="As for `heptad train`.")] = False,
    tenant: Tenant = "default",
) -> None:
    """For a schedule: train both kinds from the archive, and promote each if it is better, unless after a rollback."""
    from heptad.llm.embeddings import DEFAULT_EMBEDDINGS
    from heptad.models.splitting import TooLittleData
    from heptad.runtime import learned_models

    selection = {"tenant": tenant, "agent": agent, "since": datetime.now(UTC) - timedelta(days=days)}
    with connect() as session:
        for kind in get_args(KindName):
            try:
                options = {"embeddings": DEFAULT_EMBEDDINGS} if embeddings else {}
                version = train_from_archive(session, kind, selection, options)
                if session.call(learned_models.was_rolled_back(session.store, tenant, kind, agent or "*")):
                    raise Conflict(
                        f"The last promotion was rolled back, so the next is a person's. See `heptad models report "
                        f"{kind} {version}`, then `heptad models promote`."
                    )
                model = session.call(learned_models.promote(session.store, tenant, kind, version, author()))
                print(plain(f"{kind}: version {version} is in service. {model.summary}"), flush=True)
            except (TooLittleData, Conflict) as why:
                print(plain(f"{kind}: unchanged. {why}"), flush=True)
