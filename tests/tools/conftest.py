import pytest

from heptad.core.calls import Call
from heptad.tools import Toolbox


class Served:
    def __init__(self, tools, context_type):
        self.box = Toolbox(tools, context_type)

    async def __call__(self, name, arguments=None, **fields):
        return await self.box.call(Call(name, arguments or {}, "acme", "run-1", 1, "key-1", **fields))


@pytest.fixture
async def serve():
    """Serves tools, and gives a function that calls one by name."""
    served = []

    def start(*tools, context_type=None):
        served.append(Served(tools, context_type))
        return served[-1]

    yield start
    for each in served:
        await each.box.close()
