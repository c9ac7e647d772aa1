import pytest
from msgspec.structs import replace
from versions import App, respond

from heptad.runtime.configuration import change_config
from heptad.testing.model_server import ModelServer


@pytest.fixture
def app(tmp_path):
    with ModelServer(respond, record=False) as server:
        yield App(tmp_path, server.url)


@pytest.fixture
def no_release_after(stack):
    yield
    stack.call(change_config(stack.store, lambda config: replace(config, releases=()), "the tests"))
