"""What the commands for the learned models share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from heptad.cli._shared import plain, print_table, tell
from heptad.errors import BadRequest

if TYPE_CHECKING:
    from heptad.core.values import Json
    from heptad.models.evaluation import Evaluation
    from heptad.models.router.catalogue import Catalogue
    from heptad.models.router.model import Router
    from heptad.models.termination.model import Terminator
    from heptad.session import Session

KindName = Literal["router", "termination"]
Kind = Annotated[KindName, typer.Argument(metavar="KIND", help="router or termination.")]
Data = Annotated[list[Path] | None, typer.Option(metavar="FILE...", help="JSON Lines, or those as .gz.")]
MoreData = Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="")]  # an option takes one word alone
Tools = Annotated[list[Path] | None, typer.Option(metavar="FILE", help="For a router: a JSON list of function tools.")]
ModelFolder = Annotated[Path | None, typer.Option("--model", metavar="DIR", help="A folder that `heptad train` wrote.")]
ForAgent = Annotated[str | None, typer.Option("--agent", help="The agent that it is for.", show_default="every agent")]


def data_files(data: Sequence[Path] | None, more: Sequence[Path] | None) -> list[Path]:
    if not data:
        raise BadRequest("Name the files with --data FILE...")
    return [*data, *(more or ())]


def load_router(folder: Path | None, tools: Sequence[Path] | None) -> "tuple[Router, Catalogue]":
    """With no folder it is untrained. With no tools it ranks those that it was trained with."""
    from heptad.models.files import read_tools
    from heptad.models.folders import read_model
    from heptad.models.router.catalogue import Catalogue
    from heptad.models.router.model import Router

    if not (folder or tools):
        raise BadRequest("Give --model DIR, or --tools FILE alone for a router with no training.")
    router = Router.load(*read_model(folder)) if folder else Router()
    return router, read_tools(tools) if tools else Catalogue(router.tools)


def load_terminator(folder: Path | None) -> "Terminator":
    from heptad.models.folders import read_model
    from heptad.models.termination.model import Terminator

    if folder is None:
        raise BadRequest("Give --model DIR, a folder that `heptad train termination` wrote.")
    return Terminator.load(*read_model(folder))


def train_from_archive(session: "Session", kind: KindName, selection: "Json", options: "Json") -> int:
    from heptad.models.splitting import TooLittleData
    from heptad.store.jobs import run_job

    arguments = {"kind": kind, "selection": selection, "options": options, "author": author()}
    result = session.call(run_job(session.store, "heptad.pipelines.training:train_model", arguments, tell))
    if "version" not in result:
        raise TooLittleData(result["too_little_data"])
    return int(result["version"])


def show_evaluation(evaluation: "Evaluation") -> None:
    from heptad.models.evaluation import cells

    for title, table in evaluation.tables.items():
        header, *rows = cells(title, table)
        print_table([each.upper() for each in header], rows)
        print()
    print(plain(evaluation.summary))
    if evaluation.objection:
        print(plain(f"It cannot be promoted: {evaluation.objection}"))


def author() -> str:
    from heptad.session import local_user

    return local_user()
