import pytest
from console_shop import respond, support_agent

from heptad.serving import Service
from heptad.testing.model_server import ModelServer


@pytest.fixture(scope="session")
def support(stack):
    with ModelServer(respond, record=False) as server:
        yield support_agent(server.url, "shopkeeper")


@pytest.fixture(scope="session")
def console(stack, support):
    service = Service(stack)
    stack.call(service.offer([support]))
    yield service
    stack.call(stack.deployer.release_gateway(service.name))
