"""Each agent costs seconds to start, so the tests share a few, and pick their behaviour by the input."""

import pytest
from ledger_tools import pair, shop
from puppet import Case, Puppet
from stack_faults import Faults

from heptad import Agent, Model, ask_user
from heptad import stack as stacks
from heptad.settings import Settings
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
        "clerk", model=model, tools=tools, description="Serve.", rollback=True, min_instances=2, max_instances=2
    )


@pytest.fixture
def case(tmp_path, clerk):
    case = Case(tmp_path, clerk)
    yield case
    case.open_gates()


@pytest.fixture
def faults(stack):
    return Faults(stack)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """A Redis and a PostgreSQL with no Ray, so that nothing but the test acts on them."""
    settings = Settings(home=tmp_path_factory.mktemp("servers"), redis_url=None, postgres_url=None, ray_address=None)
    with stacks.attach(settings, ray=False) as held:
        yield held.endpoints
