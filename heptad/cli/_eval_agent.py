"""`heptad eval agent`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from heptad.cli._shared import App, AsJson, Tenant, connect, plain, print_json
from heptad.errors import NotFound


def eval_agent(
    app: App,
    cases: Annotated[Path | None, typer.Option(help="A YAML list of cases.")] = None,
    archived: Annotated[int | None, typer.Option(min=1, help="Rehearse this many of the latest good runs.")] = None,
    min_score: Annotated[float, typer.Option(min=0, max=1, help="Exit with 1 if a lesser share passes.")] = 1.0,
    effects: Annotated[bool, typer.Option("--effects", help="Let cases really run tools that change things.")] = False,
    agent: Annotated[str | None, typer.Option(help="Which of the app's agents.")] = None,
    tenant: Tenant = "default",
    as_json: AsJson = False,
) -> None:
    """Score this code against saved cases, archived runs, or both."""
    from heptad import evaluation
    from heptad.apps import choose_agent, load_app
    from heptad.yaml_files import located, read_yaml

    if not (cases or archived):
        raise typer.BadParameter("Give --cases FILE or --archived N.")
    chosen, verdicts = choose_agent(load_app(app), agent), []
    if cases:
        saved: list[evaluation.Case] = read_yaml(cases, evaluation.Cases)
        with located(cases):
            evaluation.vet_cases(chosen, saved)
        verdicts += asyncio.run(evaluation.score_cases(chosen, saved, effects))
    if archived:
        with connect(ray=False) as session:
            if not (found := session.call(evaluation.score_archived(chosen, session.store, tenant, archived))):
                raise NotFound(f"The archive has no good run of {chosen.name} for tenant {tenant}. Use --cases.")
        verdicts += found
    failed = [each for each in verdicts if each.fault]
    passed = len(verdicts) - len(failed)
    if as_json:
        print_json({"score": passed / len(verdicts), "results": [each._asdict() for each in verdicts]})
    else:
        for each in failed:
            print(plain(f"FAIL {each.name}: {each.fault}"))
        print(f"{passed} of {len(verdicts)} passed ({passed / len(verdicts):.1%}).")
    raise typer.Exit(passed / len(verdicts) < min_score)
