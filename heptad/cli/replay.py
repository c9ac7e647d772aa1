"""`heptad replay`: recorded conversations through the real actors."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heptad.cli._shared import AsJson, Tenant, connect, print_json, print_table, tell

if TYPE_CHECKING:
    from heptad.pipelines.replay import Summary


def command(
    files: Annotated[
        list[Path], typer.Argument(exists=True, dir_okay=False, help="JSON Lines or .gz, a conversation a line.")
    ],
    tools: Annotated[
        Path | None, typer.Option(help="The tools, as a JSON list.", show_default="tools.json beside each file")
    ] = None,
    agent: Annotated[
        str | None, typer.Option(help="The agent's name in the archive.", show_default="replay-FOLDER")
    ] = None,
    out: Annotated[
        typer.FileBinaryWrite | None, typer.Option(help="Write each recording's runs and reasons, as JSON Lines.")
    ] = None,
    in_process: Annotated[
        bool, typer.Option("--in-process", help="Use the test harness and default rules, and store nothing.")
    ] = False,
    concurrency: Annotated[int, typer.Option(min=1, max=1000, help="Conversations at once.")] = 64,
    tenant: Tenant = "default",
    as_json: AsJson = False,
) -> None:
    """Play recorded conversations back, and see which of them Heptad's rules would have stopped."""
    import asyncio
    from functools import partial

    import msgspec

    from heptad.pipelines.replay import InProcess, OnActors, Replayed, agents_for, replay

    if out and Path(out.name).resolve() in map(Path.resolve, files):
        raise typer.BadParameter("it would overwrite the recordings. Name another file.", param_hint="--out")

    if in_process and tenant != "default":
        raise typer.BadParameter("--in-process stores nothing, so it has no tenant.", param_hint="--tenant")

    def keep(replayed: Replayed) -> None:
        if out:
            out.write(msgspec.json.encode(replayed) + b"\n")

    play = partial(replay, agents_for(files, tools, agent), concurrency=concurrency, tell=tell, on_replayed=keep)
    if in_process:
        summary = asyncio.run(play(InProcess()))
    else:
        with connect() as session:
            summary = session.call(play(OnActors(session, tenant)))
    if as_json:
        print_json(vars(summary) | {"runs": dict(summary.runs), "stopped": dict(summary.stopped)})
    else:
        _show(summary)
    if summary.bad_lines or not summary.recordings or summary.runs["internal_error"]:
        raise typer.Exit(1)


def _show(summary: "Summary") -> None:
    rows = [(reason, count, summary.stopped[reason]) for reason, count in summary.runs.most_common()]
    print_table(("REASON", "RUNS", "SUCCESSFUL RECORDINGS STOPPED"), rows)
    stored = "nothing stored" if summary.archived is None else f"{summary.archived:,} in PostgreSQL"
    print(f"\n{summary.recordings:,} recordings, {summary.runs.total():,} runs, {stored}.")
    if summary.successful:
        stopped, share = summary.successful_stopped, summary.successful_stopped / summary.successful
        print(f"Rules stopped {stopped:,} of {summary.successful:,} successful recordings ({share:.2%}).")
    if not (summary.recordings or summary.bad_lines):
        tell("The files are empty.")
    if summary.bad_lines:
        print(f"Bad lines skipped: {summary.bad_lines:,}.")
