"""`heptad batch`."""

import asyncio
import shutil
import signal
import sys
import time
from collections.abc import Coroutine, Iterable, Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.cli._shared import AgentName, App, AsJson, Tenant, connect, print_fields, print_json, tell
from heptad.errors import BadRequest

if TYPE_CHECKING:
    from heptad.agent import Agent
    from heptad.pipelines.batch import Tally
    from heptad.pipelines.batch_goals import Line

_BAD_LINES_SHOWN = 20
_WAITING = 3  # as for `heptad run`


def command(
    app: App,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Goals in .jsonl, .csv, .tsv or .parquet; or a URL.")],
    out: Annotated[
        str | None, typer.Option(help="The results, in any of those formats.", show_default="NAME.results.jsonl")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="Under one name, no line runs twice.", show_default="AGENT-FILE")
    ] = None,
    agent: AgentName = None,
    input: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column that holds the goals.")] = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Copy this one to the results.")] = None,
    max_cost: Annotated[float | None, typer.Option(min=0, help="For all of its runs, earlier ones too.")] = None,
    retries: Annotated[int, typer.Option(min=0, max=100, help="Further attempts for a line that failed.")] = 0,
    retry_effects: Annotated[
        bool, typer.Option("--retry-effects", help="Retry also those that may have changed something.")
    ] = False,
    concurrency: Annotated[int, typer.Option(min=1, max=10_000, help="Runs at once.")] = 64,
    priority: Annotated[int, typer.Option(min=-99, max=99, help="Other runs have 0, and higher goes first.")] = -50,
    check: Annotated[bool, typer.Option("--check", help="Print the requests as they are read, and run none.")] = False,
    as_json: AsJson = False,
    tenant: Tenant = "default",
) -> None:
    """Run an agent on every line of a file. The same command again resumes, and repeats no run.

    Exits with 0 if every line succeeded, 3 if the rest wait for a person, and otherwise 1.
    """
    from heptad.apps import choose_agent, load_app
    from heptad.pipelines.batch import Batch, Tally
    from heptad.pipelines.batch_files import shown
    from heptad.pipelines.batch_goals import Goals, prefix_of
    from heptad.pipelines.batch_results import results_file

    chosen = choose_agent(load_app(app), agent)
    name = name or f"{chosen.name}-{PurePath(file.partition('?')[0].removesuffix('.gz')).stem}"
    goals = Goals(file, chosen.definition, name, priority, input, keep or ())
    tally = Tally(goals.count())
    if not tally.lines:
        raise BadRequest(f"{shown(file)} has no goals in it.")
    if check:
        raise typer.Exit(_print_requests(_telling_faults(goals, shown(file))))
    out = out or f"{name.replace('/', '_')}.results.jsonl"
    _vet(chosen, file, out, max_cost, retry_effects and not retries)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with connect() as session:

            async def run() -> None:
                batch = Batch(
                    session.runs, tenant, await session.deployer.deploy(chosen), tally, retries, retry_effects
                )
                with results_file(out, keep or ()) as add:
                    await batch.run(prefix_of(name), _telling_faults(goals, shown(file)), concurrency, max_cost, add)

            tell(f"Batch {name}: {tally.lines:,} lines")
            session.call(_with_progress(run(), tally))
    except KeyboardInterrupt:
        tell(f"\nStopped at {_progress(tally)}. The same command resumes it.")
        raise typer.Exit(130) from None
    _show(name, tally, shown(out), as_json)
    unfinished = set(tally.statuses) - {"succeeded"}
    raise typer.Exit(0 if not unfinished else _WAITING if unfinished <= {"waiting", "queued"} else 1)


def _vet(agent: "Agent", file: str, out: str, max_cost: float | None, idle_flag: bool) -> None:
    from heptad.pipelines.batch_files import format_of, locate
    from heptad.settings import is_shipped

    format_of(out)
    source, results = (PurePath(locate(place)[1]) for place in (file, out))
    if source == results or (source == results.parent and results.suffix == ".parquet"):
        raise BadRequest("The results would overwrite or join the goals. Choose another --out.")
    models = [model.spec for each in agent.family() for model in each.models]
    if max_cost is not None and not any(model.input_price or model.output_price for model in models):
        raise BadRequest("--max-cost needs prices. Give the Model its input_price= and output_price=.")
    if idle_flag:
        raise BadRequest("--retry-effects does nothing without --retries.")
    if is_shipped(results):
        tell(
            f"Ray will delete {out} with the job's folder. To collect the results, run the batch again with "
            "--out on a shared folder or at a URL."
        )


def _telling_faults(lines: "Iterable[Line]", file: str) -> "Iterator[Line]":
    faults = 0
    for line in lines:
        if line.fault and (faults := faults + 1) <= _BAD_LINES_SHOWN:
            tell(f"{file}, line {line.number}: {line.fault}")
        yield line
    if faults > _BAD_LINES_SHOWN:
        tell(f"{faults - _BAD_LINES_SHOWN:,} more lines are bad.")


def _print_requests(lines: "Iterable[Line]") -> int:
    import msgspec

    bad = False
    for line in lines:
        if line.request:
            fields = msgspec.structs.asdict(line.request)
            print_json({name: value for name, value in fields.items() if value and name not in ("wait", "if_busy")})
        bad |= not line.request
    return int(bad)


async def _with_progress(work: Coroutine[Any, Any, None], tally: "Tally") -> None:
    terminal, began, task = sys.stderr.isatty(), time.monotonic(), asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=0.25 if terminal else 5))[0]:
            text = _progress(tally)
            if tally.hindrance:
                text += f"; waiting: {tally.hindrance}"
            elif rate := tally.started / (time.monotonic() - began):
                minutes = (tally.lines - tally.statuses.total()) / rate / 60
                text += f"; {rate:,.1f} runs a second, {minutes:,.1f} min to go"
            if terminal:
                print(f"\r\x1b[K{text[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)
            else:
                tell(text)
        task.result()
    finally:
        task.cancel()
        if terminal:
            print("\r\x1b[K", end="", file=sys.stderr)


def _progress(tally: "Tally") -> str:
    return f"{tally.statuses.total():,} of {tally.lines:,} lines" + (f" ({_counts(tally)})" if tally.statuses else "")


def _counts(tally: "Tally") -> str:
    return ", ".join(f"{count:,} {status}" for status, count in tally.statuses.most_common())


def _show(name: str, tally: "Tally", out: str, as_json: bool) -> None:
    if as_json:
        counts = {"lines": tally.lines, "statuses": dict(tally.statuses), "started": tally.started}
        print_json({"name": name, **counts, "found": tally.found, "cost": tally.cost, "results": out})
        return
    earlier = f", and {tally.found:,} from before (another --name runs them anew)" if tally.found else ""
    cost = f"{tally.cost:,.6g}" if tally.cost else None
    print_fields({"lines": _counts(tally), "runs": f"{tally.started:,} new{earlier}", "cost": cost, "results": out})
