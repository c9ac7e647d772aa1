import asyncio

from heptad import Model
from heptad.core.values import Prompt
from heptad.llm.clients import client_for
from heptad.testing.model_server import ModelServer


async def test_one_tenant_s_backlog_does_not_go_before_another_s_call_to_a_capped_model():
    with ModelServer(lambda body: "ok") as server:
        client = client_for(Model("m", base_url=server.url, max_concurrency=2).spec, None)
        tenants = ["loud"] * 30 + ["calm"]
        await asyncio.gather(
            *(client.complete(Prompt([{"role": "user", "content": t}], []), tenant=t) for t in tenants)
        )
        await client.close()
    assert [body["messages"][0]["content"] for body in server.requests].index("calm") < 10
