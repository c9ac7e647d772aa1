"""`heptad audit`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from heptad.cli._shared import Tenant, connect, tell


def command(
    out: Annotated[Path, typer.Argument(dir_okay=False, help="The Parquet file to write.")],
    days: Annotated[float, typer.Option(min=0.001, max=3650, help="Take runs that ended in this many days.")] = 30,
    tenant: Tenant = "default",
) -> None:
    """Export the audit trail to Parquet, a row for each event."""
    from heptad.observe.audit_export import export_audit

    with connect(ray=False) as session:
        rows = session.call(export_audit(session.store, tenant, time.time() - 86400 * days, out))
    tell(f"Wrote {rows:,} events to {out}")
