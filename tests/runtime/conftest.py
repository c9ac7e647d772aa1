"""Each agent costs seconds to start, so the tests share a few, and pick their behaviour by the input."""

import msgspec
import pytest
from ledger_tools import WHOLE, pair, shop
from puppet import Case, Puppet
from stack_faults import Faults

from heptad import Agent, Model, ask_user
from heptad.core.config import Config
from heptad.runtime.configuration import current_config, publish_config
from heptad.testing.model_server import ModelServer


@pytest.fixture(scope="session")
def puppet():
    return Puppet()


@pytest.fixture(scope="session")
def model(puppet):
    with ModelServer(puppet.respond, record=False) as server:
        yield Model("puppet", base_url=server.url)


@pytest.fixture(scope="session")
def clerk(stack, model):
    """Two instances, so that one can take over from the other."""
    tools = [shop, pair, ask_user]
    return Agent(
        "clerk",
        model=model,
        tools=tools,
        routing=WHOLE,
        description="Serve.",
        rollback=True,
        min_instances=2,
        max_instances=2,
    )


@pytest.fixture
def case(tmp_path, clerk):
    case = Case(tmp_path, clerk)
    yield case
    case.open_gates()


@pytest.fixture
def faults(stack):
    return Faults(stack)


@pytest.fixture
def configure(stack):
    """Publishes a central configuration, until the test ends."""

    def publish(**fields):
        stack.call(publish_config(stack.store, msgspec.convert(fields, Config), "a test"))

    _, before = stack.call(current_config(stack.store))
    yield publish
    stack.call(publish_config(stack.store, before, "a test"))
