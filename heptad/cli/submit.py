"""`heptad submit`."""

import itertools
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from heptad.cli._shared import tell
from heptad.errors import BadRequest, StackError

_JOBS = ("batch", "loadtest", "train", "eval", "replay", "doctor")
_OUTPUTS = ("--out", "--plot")
PARSING = {"allow_interspersed_args": False}  # what follows the command's name is the command's


def command(
    words: Annotated[list[str], typer.Argument(metavar="COMMAND...", help=f"{', '.join(_JOBS)}, with its arguments.")],
    address: Annotated[
        str | None,
        typer.Option(
            help="The cluster's dashboard, such as http://head:8265.",
            show_default="RAY_API_SERVER_ADDRESS, RAY_ADDRESS or the local stack",
        ),
    ] = None,
    working_dir: Annotated[Path, typer.Option(exists=True, file_okay=False, help="The folder to send.")] = Path(),
    pip: Annotated[list[str] | None, typer.Option(help="A package to install for the job and its tools.")] = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Shown in Ray's dashboard, so not for secrets.")
    ] = None,
    wait: Annotated[bool, typer.Option(help="Show the job's output, and exit as it does. Ctrl-C stops it.")] = True,
) -> None:
    """Run a batch, a load test or a training as a Ray job: heptad submit batch app.py goals.jsonl."""
    import asyncio

    from heptad import stack
    from heptad.settings import load_settings
    from heptad.stack.layout import Layout
    from heptad.stack.ray_variables import ray_variables

    _vet(words, working_dir, env or [])
    settings = load_settings()
    if address and ":" in address and "://" not in address:
        address = f"http://{address}"  # Ray would take it for the head's own port, and wait there for minutes
    address = address or os.environ.get("RAY_API_SERVER_ADDRESS") or settings.ray_address
    local = address is None
    with ExitStack() as held:
        if local:
            status = stack.status(settings)
            if not (status and status.endpoints.dashboard_url):
                raise StackError("There is no cluster to submit to. Give --address, or start one here: `heptad up`.")
            address = held.enter_context(stack.attach(settings)).endpoints.dashboard_url
        assert address is not None
        os.environ |= ray_variables(Layout(settings.home), local=local)
        os.environ["RAY_API_SERVER_ADDRESS"] = address  # Ray prefers its variables to an argument

        from heptad.pipelines.submit import RayJob

        folder = working_dir.resolve()
        runtime_env = {
            "working_dir": str(folder),
            "excludes": [f"/{settings.home.relative_to(folder)}"] if settings.home.is_relative_to(folder) else [],
            "env_vars": dict(each.split("=", 1) for each in env or ()),
        }
        python = sys.executable if local and not pip else "python"  # Ray puts the job's own environment on PATH
        job = RayJob(address, python, words, runtime_env | ({"pip": pip} if pip else {}))
        if not wait:
            print(job.id)
            return
        tell(
            f"Submitted Ray job {job.id}"
            + (". Ray first installs its packages, which may take minutes." if pip else "")
        )
        try:
            raise typer.Exit(asyncio.run(job.follow(lambda text: print(text, end="", flush=True))))
        except KeyboardInterrupt:
            job.stop()
            tell(f"\nStopped job {job.id}")
            raise


def _vet(words: list[str], folder: Path, variables: list[str]) -> None:
    if words[0] not in _JOBS:
        raise BadRequest(f"{words[0][:80]!r} does not run as a job. These do: {', '.join(_JOBS)}.")
    for variable in variables:
        if "=" not in variable[1:]:
            raise BadRequest(f"--env {variable[:80]} has no value. Write NAME=VALUE.")
    for option, value in itertools.pairwise(part for word in words for part in word.split("=", 1)):
        if option in _OUTPUTS and not (value.startswith("/") or "://" in value):
            raise BadRequest(
                f"{option} {value} would be in Ray's copy of {folder.resolve()}, which it deletes. "
                "Give an absolute path on a folder that the cluster shares with you."
            )
