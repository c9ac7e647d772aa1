"""`heptad serve`."""

import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heptad.cli._shared import App, check_keys, tell
from heptad.errors import HeptadError

if TYPE_CHECKING:
    from heptad.agent import Agent
    from heptad.serving import Service
    from heptad.session import Session

_LOOK_EVERY_MS = 300


def command(
    app: App,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    reload: Annotated[bool, typer.Option("--reload", help="Serve the app anew when its files change.")] = False,
) -> None:
    """Serve an app's agents over HTTP. SIGTERM or Ctrl-C drains, then stops what this started."""
    from heptad.apps import load_app, reload_app

    with serving(load_app(app), host, port) as (session, service):
        for _ in _changes(session, _folder(app) if reload else None):
            try:
                session.call(service.offer(reload_app(app)))
                tell(f"Reloaded {app}")
            except HeptadError as error:
                tell(f"Still serving the last good version. {error}")


@contextmanager
def serving(agents: "Sequence[Agent]", host: str, port: int) -> "Iterator[tuple[Session, Service]]":
    """SIGTERM or Ctrl-C in the block drains, and ends the command."""
    from heptad.serving import Service
    from heptad.session import Session
    from heptad.settings import load_settings

    check_keys(agents)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Session(load_settings(), progress=tell) as session:  # whatever HEPTAD_URL says
        service = Service(session, host, port)
        session.call(service.offer(agents))
        try:
            key = "HEPTAD_API_KEY" if session.settings.api_key else session.settings.home / "api_key"
            tell(f"Serving {', '.join(agent.name for agent in agents)} at {service.url}\nThe admin key is in {key}")
            if dashboard := session.stack.endpoints.dashboard_url:
                tell(f"Ray's dashboard is at {dashboard}")
            yield session, service
        except KeyboardInterrupt:
            tell(f"Draining for up to {session.settings.drain_s:g} s. A second signal stops at once.")
            session.call(service.drain())
    tell("Stopped. Any run that has not ended goes on at the next start.")
    raise typer.Exit


def _folder(app: str) -> Path:
    return Path(app).resolve().parent if Path(app).is_file() else Path.cwd()


def _changes(session: "Session", folder: Path | None) -> Iterator[None]:
    """Yields when a file changes. It ends only with an error, as when someone stops the stack."""
    if folder is None:
        while session.failure is None:
            time.sleep(_LOOK_EVERY_MS / 1000)
        raise session.failure
    from watchfiles import PythonFilter, watch

    from heptad.apps import project_modules

    elsewhere = {file.parent for file in project_modules().values() if not file.is_relative_to(folder)}
    wanted = PythonFilter(extra_extensions=(".yaml", ".yml"), ignore_paths=[session.settings.home])
    options = {"rust_timeout": _LOOK_EVERY_MS, "yield_on_timeout": True, "ignore_permission_denied": True}
    for changed in watch(folder, *elsewhere, watch_filter=wanted, **options):  # type: ignore[arg-type]
        if session.failure:
            raise session.failure
        if changed:
            yield
