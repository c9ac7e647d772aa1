"""`heptad down`."""


def command() -> None:
    """Stop the local stack. Its data stays, and runs that have not ended go on at the next start."""
    from heptad import stack
    from heptad.settings import load_settings

    settings = load_settings()
    print(f"The stack of {settings.home} {'has stopped' if stack.down(settings) else 'was not up'}.")
