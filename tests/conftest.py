import os
import signal
from pathlib import Path

import pytest

from heptad import session as sessions

# A shell makes its background jobs ignore Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Two workers, each with a stack of its own. These take about as long as all the rest.
FIRST_HALF = ("runtime", "releases", "observe", "tools", "llm", "core", "test_stack.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        top = item.path.relative_to(Path(__file__).parent).parts[0]
        item.add_marker(pytest.mark.xdist_group("first" if top in FIRST_HALF else "second"))


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """The real Ray, Redis and PostgreSQL that agents' own methods and `heptad` subprocesses then use."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("HEPTAD_") or name == "RAY_ADDRESS"]:
            patch.delenv(name)
        patch.setenv("HEPTAD_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("HEPTAD_IDLE_S", "5")
        with sessions.shared() as session:
            yield session
