"""`heptad train`: from files here, or from the archive as a Ray job."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heptad.cli import _learning as shared
from heptad.cli._learning import Data, ForAgent, Kind, KindName, MoreData, Tools
from heptad.cli._shared import AsJson, Tenant, connect, print_json, tell
from heptad.core.learned_policy import MAX_FALSE_STOPS, STOP_ABOVE
from heptad.errors import BadRequest

if TYPE_CHECKING:
    from heptad.models.evaluation import Trained
    from heptad.models.kinds import TrainingOptions

Moment = Annotated[datetime | None, typer.Option(metavar="DATE", help="Of the archived runs to use, in local time.")]

_MAX_RUNS = 50_000


def command(
    kind: Kind,
    more: MoreData = None,
    data: Data = None,
    tools: Tools = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help="Write the model and its report here.")
    ] = None,
    agent: ForAgent = None,
    since: Moment = None,
    until: Moment = None,
    max_runs: Annotated[int, typer.Option(min=1, help="Of the archived runs, use the latest so many.")] = _MAX_RUNS,
    embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Give a router sentence embeddings too. Needs heptad\\[embeddings].")
    ] = False,
    stop_above: Annotated[
        float, typer.Option(min=0.5, max=1, help="The least probability of failure at which a run is stopped.")
    ] = STOP_ABOVE,
    max_false_stops: Annotated[
        float, typer.Option(min=0.001, max=0.5, help="The share of successful runs that it may stop.")
    ] = MAX_FALSE_STOPS,
    promote: Annotated[bool, typer.Option("--promote", help="Put it into service, if it is better.")] = False,
    tenant: Tenant = "default",
    as_json: AsJson = False,
) -> None:
    """Train a router or a termination model: from --data with no servers, or else from the archive as a Ray job."""
    import msgspec

    from heptad.llm.embeddings import DEFAULT_EMBEDDINGS
    from heptad.models import registry
    from heptad.models.evaluation import Trained
    from heptad.models.folders import REPORT_FILE, write_folder
    from heptad.models.kinds import TrainingOptions

    files = shared.data_files(data, more) if data or more else []
    if files and (since or until or max_runs != _MAX_RUNS):
        raise BadRequest("--since, --until and --max-runs choose runs from the archive, so they do not go with --data.")
    if files and not (out or promote):
        raise BadRequest("Give --out DIR or --promote, or the model would be lost.")
    if kind == "router" and bool(files) != bool(tools):
        raise BadRequest("A router is trained from --data and --tools together, or from the archive with neither.")
    if (embeddings and kind != "router") or (
        (stop_above, max_false_stops) != (STOP_ABOVE, MAX_FALSE_STOPS) and kind == "router"
    ):
        raise BadRequest("--embeddings is for a router, --stop-above and --max-false-stops for a termination model.")
    options = TrainingOptions(
        embeddings=DEFAULT_EMBEDDINGS if embeddings else None, stop_above=stop_above, max_false_stops=max_false_stops
    )

    def keep(trained: Trained, version: int | None) -> None:
        if out:
            write_folder(out, trained)
            tell(f"Wrote the model to {out}. Its report is {out / REPORT_FILE}")
        if as_json:
            print_json(msgspec.structs.asdict(trained.evaluation) | {"version": version})
        else:
            shared.show_evaluation(trained.evaluation)

    if files and not promote:
        return keep(_from_files(kind, files, tools or (), None, options), None)
    from heptad.runtime import learned_models

    with connect(ray=not files) as session:
        store, call = session.store, session.call
        if files:
            compared_with, rival = call(learned_models.rival_of(store, tenant, kind, agent or "*"))
            trained = _from_files(kind, files, tools or (), rival, options)
            version = call(registry.add_version(store, tenant, agent or "*", trained, compared_with, shared.author()))
        else:
            dates = {"since": since and since.astimezone(), "until": until and until.astimezone()}
            selection = {"tenant": tenant, "agent": agent, "most": max_runs} | dates
            version = shared.train_from_archive(session, kind, selection, msgspec.to_builtins(options))
            model = call(registry.model_file(store, tenant, kind, version))
            trained = Trained(model, call(registry.evaluation_of(store, tenant, kind, version)))
        keep(trained, version)
        tell(f"It is version {version}. For its report: heptad models report {kind} {version} --out report.html")
        if promote:
            call(learned_models.promote(store, tenant, kind, version, shared.author()))
            tell(f"{registry.title(kind, version)} is in service.")
    return None


def _from_files(
    kind: KindName, files: Sequence[Path], tools: Sequence[Path], rival: bytes | None, options: "TrainingOptions"
) -> "Trained":
    from heptad.models.files import read_decisions, read_runs, read_tools
    from heptad.models.kinds import train

    examples = read_decisions(files, read_tools(tools)) if kind == "router" else read_runs(files)
    return train(kind, examples, rival, options, tell)
