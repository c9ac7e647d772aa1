import uuid
from contextlib import ExitStack

import httpx
import msgspec
import pytest
from front_desk import Script, blurt, refund
from helpers import PATIENCE_S

from heptad import Agent, Client, Model, ask_user
from heptad.core.config import Config
from heptad.runtime.configuration import change_config
from heptad.runtime.keys import create_key
from heptad.serving import Service
from heptad.testing.model_server import ModelServer


@pytest.fixture(scope="session")
def script():
    return Script()


@pytest.fixture(scope="session")
def desk(stack, script):
    with ModelServer(script.respond, record=False) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DESK_VAULT", "vault-7c1e9a55d0")
        model = Model("script", base_url=server.url, api_key="model-3b8f02c4e1")
        yield Agent("front-desk", model=model, instructions="Be kind.", tools=[refund, blurt, ask_user])


@pytest.fixture(scope="session")
def service(stack, desk):
    service = Service(stack)
    stack.call(service.offer([desk]))
    yield service
    stack.call(service.drain())


@pytest.fixture(scope="session")
def web(service):
    """Plain HTTP, with no key unless a request gives one."""
    with httpx.Client(base_url=service.url, timeout=PATIENCE_S, trust_env=False) as client:
        yield client


class Tenant:
    def __init__(self, stack, service, web, name):
        self._stack, self._web, self.name = stack, web, name
        self.key = self.new_key("admin").key
        self.client = Client(service.url, self.key)

    def new_key(self, role):
        return self._stack.call(create_key(self._stack.store, self.name, role, None))

    def send(self, method, path, key=None, headers=None, **options):
        headers = {"authorization": f"Bearer {key or self.key}", **(headers or {})}
        return self._web.request(method, path, headers=headers, **options)

    def post_run(self, input, **fields):
        return self.send("POST", "/v1/runs", json={"agent": "front-desk", "input": input, "wait": True, **fields})


@pytest.fixture
def new_tenant(stack, service, web):
    def make(name=None):
        tenant = Tenant(stack, service, web, name or f"t{uuid.uuid4().hex[:8]}")
        clients.enter_context(tenant.client)
        return tenant

    with ExitStack() as clients:
        yield make


@pytest.fixture
def acme(new_tenant):
    return new_tenant()


@pytest.fixture
def set_config(stack):
    def publish(**fields):
        stack.call(change_config(stack.store, lambda _: msgspec.convert(fields, Config), "a test"))

    yield publish
    publish()
