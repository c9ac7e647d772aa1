"""`heptad eval`."""

import typer

from heptad.cli._eval_agent import eval_agent
from heptad.cli._learning import (
    Data,
    ModelFolder,
    MoreData,
    Tools,
    data_files,
    load_router,
    load_terminator,
    show_evaluation,
)
from heptad.cli._shared import AsJson, print_json

command = typer.Typer(help="Score an agent on cases, or a model on labelled data.", no_args_is_help=True)
command.command("agent")(eval_agent)


@command.command()
def router(
    more: MoreData = None, model: ModelFolder = None, data: Data = None, tools: Tools = None, as_json: AsJson = False
) -> None:
    """A router's recall, beside BM25's and that with no training."""
    from heptad.models.files import read_decisions
    from heptad.models.router.scoring import evaluate

    files, (ranker, catalogue) = data_files(data, more), load_router(model, tools)
    (print_json if as_json else show_evaluation)(evaluate(ranker, list(read_decisions(files, catalogue))))


@command.command()
def termination(more: MoreData = None, model: ModelFolder = None, data: Data = None, as_json: AsJson = False) -> None:
    """What a termination model saves and how many successful runs it stops, beside two simple rules."""
    from heptad.models.files import read_runs
    from heptad.models.termination.scoring import evaluate

    (print_json if as_json else show_evaluation)(evaluate(load_terminator(model), read_runs(data_files(data, more))))
