"""`heptad doctor`."""

from typing import Annotated

import typer

from heptad.cli._shared import AsJson, plain, print_json
from heptad.errors import HeptadError


def command(
    app: Annotated[str | None, typer.Argument(metavar="[APP]", help="Check its agents and their models too.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check the settings, Redis, PostgreSQL, blobs and each Ray node, and say what to mend. Exits with 1 on a fault."""
    import asyncio

    from heptad.apps import load_app
    from heptad.pipelines.doctor import Finding, examine
    from heptad.runtime.masking import mask
    from heptad.settings import load_settings

    findings: list[Finding] = []

    def show(finding: Finding) -> None:
        findings.append(finding := finding._replace(text=mask(" ".join(finding.text.split()))))
        if not as_json:
            print(plain(f"{finding.level:5} {finding.subject:10} {finding.text}"), flush=True)

    async def check() -> None:
        settings, agents = load_settings(), []
        try:
            agents = load_app(app) if app else []
        except HeptadError as error:
            show(Finding("fail", "app", str(error)))
        async for finding in examine(settings, agents):
            show(finding)

    asyncio.run(check())
    if as_json:
        print_json([finding._asdict() for finding in findings])
    raise typer.Exit(1 if any(finding.level == "fail" for finding in findings) else 0)
