import io
import json
import signal
import sys
from typing import NamedTuple

import pytest
from terminal import APP

from heptad.apps import load_app
from heptad.cli import main
from heptad.serving import Service


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def heptad(capsys, monkeypatch):
    """Runs a command in this process, and checks its exit status."""

    def run(*arguments, status=0, stdin=""):
        monkeypatch.setattr(sys, "argv", ["heptad", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        on_interrupt = signal.getsignal(signal.SIGINT)
        with pytest.raises(SystemExit) as exited:
            main()
        signal.signal(signal.SIGINT, on_interrupt)
        ran = Ran(exited.value.code or 0, *capsys.readouterr())
        assert ran.status == status, ran
        return ran

    return run


@pytest.fixture(scope="session")
def app(stack):
    """Its actors are kept up between commands."""
    [agent] = load_app(APP)
    agent.run_sync("Hello")
    return APP


@pytest.fixture(scope="module")
def gateway(stack, app):
    service = Service(stack)
    stack.call(service.offer(load_app(app)))
    yield service
    stack.call(service.drain())
