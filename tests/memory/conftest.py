"""One agent serves the tests that need whole runs, and one in-process service those that do not."""

import json

import pytest
from memory_helpers import Direct, big_file

from heptad import Agent, Memory, Model, ask_user
from heptad.core.values import Reply, Usage
from heptad.testing.model_server import ModelServer


def obey(body):
    """Makes the calls that the input lists after `DO `, one a turn. Then it answers with all that it has been shown."""
    messages = body["messages"]
    start = max(at for at, message in enumerate(messages) if message["role"] == "user")
    text = messages[start]["content"]
    if text.startswith("LONG"):
        return Reply({"role": "assistant", "content": "Fine."}, usage=Usage(2048, 2))
    calls = json.JSONDecoder().raw_decode(text.partition("DO ")[2])[0] if "DO " in text else []
    for name, arguments in calls[sum(message["role"] == "tool" for message in messages[start:]) :]:
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"tool_calls": [{"id": "", "type": "function", "function": function}]}
    return "\n".join(message["content"][:5000] for message in messages if message["role"] in ("user", "tool"))


@pytest.fixture(scope="session")
def obedient():
    with ModelServer(obey, record=False) as server:
        yield Model("obedient", base_url=server.url)


@pytest.fixture(scope="session")
def keeper(stack, obedient):
    return Agent("keeper", model=obedient, tools=[big_file, ask_user], memory=Memory(analysis=True))


@pytest.fixture
def tenant(request):
    return f"t{abs(hash(request.node.name))}"


@pytest.fixture
def direct(stack, tenant):
    return Direct(stack, tenant)
