import os
import signal

import pytest

from heptad import session as sessions

# A shell makes its background jobs ignore Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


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
