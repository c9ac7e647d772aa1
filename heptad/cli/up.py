"""`heptad up`."""

from heptad.cli._shared import tell


def command() -> None:
    """Start the local stack and keep it running, so that later commands answer at once."""
    from heptad import stack
    from heptad.settings import load_settings

    settings = load_settings()
    with stack.attach(settings, pin=True, progress=tell) as held:
        print(f"The stack of {settings.home} is up, until `heptad down`.")
        if held.endpoints.dashboard_url:
            print(f"Ray's dashboard is at {held.endpoints.dashboard_url}")
