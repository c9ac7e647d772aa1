import pytest
from model_calls import PROMPT, USER, ask, call, client_of

from heptad.core.values import Prompt, Reply
from heptad.testing.model_server import ModelServer

CALLING = {"role": "assistant", "tool_calls": [call()]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "shipped"}


@pytest.mark.parametrize(
    "history",
    [
        [CALLING],
        [RESULT],
        [CALLING, USER, RESULT],
        [CALLING, RESULT, RESULT],
        [{"role": "assistant", "tool_calls": [call(arguments='{"id')]}, RESULT],
    ],
)
async def test_the_scripted_server_refuses_broken_history(history):
    assert isinstance(await ask("hi", prompt=Prompt([USER, CALLING, RESULT], [])), Reply)
    assert (await ask("hi", prompt=Prompt([USER, *history], []))).status == 400


async def test_the_scripted_server_explains_a_bad_script():
    with ModelServer(lambda body: None, record=False) as server:
        async with client_of(server.url) as client:
            assert "respond returned None" in (await client.complete(PROMPT)).message
    assert server.requests == []
