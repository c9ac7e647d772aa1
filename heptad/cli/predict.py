"""`heptad predict`."""

from typing import Annotated

import typer

from heptad.cli._learning import Data, Kind, ModelFolder, MoreData, Tools, data_files, load_router, load_terminator
from heptad.cli._shared import print_json


def command(
    kind: Kind,
    more: MoreData = None,
    model: ModelFolder = None,
    data: Data = None,
    tools: Tools = None,
    top: Annotated[int, typer.Option(min=1, help="How many tools to list.")] = 10,
) -> None:
    """Print a JSON line for each input: its tools, best first, or the message after which its run would be stopped."""
    from heptad.models.files import read_decisions, read_runs

    files = data_files(data, more)
    if kind == "router":
        from heptad.models.router.scoring import rankings

        router, catalogue = load_router(model, tools)
        for decision, ranked in rankings(router, read_decisions(files, catalogue, labelled=False), top):
            print_json({"id": decision.id, "tools": ranked})
    else:
        terminator = load_terminator(model)
        for run in read_runs(files, labelled=False):
            print_json({"id": run.id, "stop_at": terminator.stop_at(run.messages)})
