import socket

import pytest
import redis

from heptad import Agent, Model
from heptad import stack as stacks
from heptad.errors import StackError
from heptad.pipelines.doctor import examine, judge_nodes
from heptad.pipelines.doctor_probe import Node
from heptad.serving import Service
from heptad.settings import Settings


async def findings(settings, agents=(), level="fail"):
    return {each.subject: each.text async for each in examine(settings, agents) if each.level == level}


async def test_a_sound_cluster_has_no_fault_and_each_node_is_asked(stack, tmp_path, monkeypatch):
    for name, value in stacks.ray_environment(stack.settings).items():
        monkeypatch.setenv(name, value)
    own = stack.stack.endpoints
    settings = Settings(
        home=tmp_path / "home",
        redis_url=own.redis_urls[0],
        postgres_url=own.postgres_url,
        ray_address=own.ray_address,
        blob_url=str(tmp_path / "blobs"),
    )
    found = [each async for each in examine(settings, [])]
    assert [each for each in found if each.level == "fail"] == []
    assert {"redis", "postgres", "blobs", "ray", "node 127.0.0.1"} <= {each.subject for each in found}
    assert [path.name for path in tmp_path.rglob("*")] == ["blobs"]


async def test_what_cannot_be_reached_is_named_with_its_setting(tmp_path, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        at = f"127.0.0.1:{closed.getsockname()[1]}"
        urls = {"redis_url": f"redis://:hunter2@{at}", "postgres_url": f"postgresql://u:hunter2@{at}/d"}
        agents = [Agent("a", model=Model("m", base_url=f"http://{at}/v1")), Agent("b", model="deepseek:chat")]
        found = await findings(Settings(home=tmp_path, ray_address=at, **urls), agents)
    cures = {
        "redis": "HEPTAD_REDIS_URL",
        "postgres": "HEPTAD_POSTGRES_URL",
        "ray": "RAY_ADDRESS",
        "agent a": "base_url",
        "agent b": "DEEPSEEK_API_KEY",
    }
    assert found.keys() == cures.keys() and all(cure in found[name] for name, cure in cures.items())
    assert "hunter2" not in str(found)


def test_nodes_must_agree_and_share_their_stores():
    nodes = [Node("a", 1, "0.0.1", 0, []), Node("b", 1, None, -9, [])]
    settings = Settings(redis_url="redis://r", postgres_url="postgresql://p", blob_url=None)
    said = " ".join(each.text for each in judge_nodes(settings, nodes) if each.level == "fail")
    assert "HEPTAD_BLOB_URL" in said and "has Heptad 0.0.1" in said and "9.0 s off" in said and "REDIS" not in said


@pytest.mark.parametrize(
    ("name", "lossy"),
    [("appendfsync", "everysec"), ("no-appendfsync-on-rewrite", "yes"), ("maxmemory-policy", "allkeys-lru")],
)
async def test_a_redis_that_can_lose_writes_is_not_served_from_unless_that_is_allowed(stack, monkeypatch, name, lossy):
    server = redis.Redis.from_url(stack.stack.endpoints.redis_urls[0], decode_responses=True)
    safe = server.config_get(name)[name]
    server.config_set(name, lossy)
    try:
        with pytest.raises(StackError, match=f"{name} is {lossy}.*HEPTAD_ALLOW_LOSSY_REDIS"):
            await stack.call_async(Service(stack).offer([]))
        assert name in (await findings(stack.settings))["redis"]

        monkeypatch.setattr(stack, "settings", stack.settings.model_copy(update={"allow_lossy_redis": True}))
        assert name in (await findings(stack.settings, level="warn"))["redis"]
        if name == "appendfsync":  # once is enough, since it starts a gateway
            await stack.call_async((service := Service(stack)).offer([]))
            await stack.call_async(service.drain())
    finally:
        server.config_set(name, safe)
