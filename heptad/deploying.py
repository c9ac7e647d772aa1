"""Registering agents and gateways for the supervisor to run, and holding them while this process wants them."""

import asyncio
import json
import os
import sys
import weakref
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

from heptad.agent import Agent
from heptad.core.values import digest
from heptad.runtime import code
from heptad.runtime.deployment import Deployment, Target
from heptad.runtime.process import new_owner
from heptad.settings import Settings
from heptad.stack.layout import write_private
from heptad.stack.ray_variables import JOB_CONFIG
from heptad.store.store import Store, pool_of
from heptad.tools import AnyTool

HOLD_MS = 8000
_HEPTAD_VERSION = version("heptad")
Records = dict[str, object]  # by table


class Deployer:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings, self._holder = store, settings, new_owner()
        self._targets: weakref.WeakKeyDictionary[Agent, Target] = weakref.WeakKeyDictionary()
        self._agents: dict[str, Records] = {}
        self._gateways: dict[str, Records] = {}
        self._one_at_a_time = asyncio.Lock()

    async def deploy(self, agent: Agent) -> Target:
        """In a notebook any cell may have changed what the tools refer to, so there they are packed every time."""
        if agent in self._targets and agent.origin.name != "interactive":
            return self._targets[agent]
        async with self._one_at_a_time:
            if agent not in self._targets or agent.origin.name == "interactive":
                for target in await self._register_family(agent):
                    await self._store.set_latest(target.pool, target.deployment)
                await self.renew()
        return self._targets[agent]

    async def stage(self, agent: Agent) -> Target:
        """Registers an agent for a release, which decides when it takes over from the one in service."""
        async with self._one_at_a_time:
            for child in (await self._register_family(agent))[:-1]:
                if not await self._store.latest(child.pool):
                    await self._store.set_latest(child.pool, child.deployment)
            await self.renew()
        return self._targets[agent]

    async def hold_gateway(self, name: str, plan: object) -> None:
        self._gateways[name] = {"gateways": plan}
        await self._hold(name, self._gateways[name], rewrite=True)
        await self.renew()

    async def release_gateway(self, name: str) -> None:
        del self._gateways[name]
        await self._let_go(name)
        await self.renew()

    async def renew(self, patience_s: float = 10) -> bool:
        """Lets go of agents that no longer exist here. Returns whether a supervisor is listening."""
        in_use = {target.deployment for target in self._targets.values()}
        for name in self._agents.keys() - in_use:
            del self._agents[name]
            self._store.partitions[0].channels.unlisten(f"output:{name}", _show)
            await self._let_go(name)
        listening = await self._store.partitions[0].call({"op": "say", "channel": "deployed", "text": ""}, patience_s)
        await asyncio.gather(*(self._hold(name, records) for name, records in (self._agents | self._gateways).items()))
        return bool(listening)

    async def release_all(self) -> None:
        await asyncio.gather(*map(self._let_go, (*self._gateways, *self._agents)))

    async def _register_family(self, agent: Agent) -> list[Target]:
        if not self._agents:
            await self._store.check_partitions()
        return [await self._register(each) for each in agent.family()]

    async def _register(self, agent: Agent) -> Target:
        groups: dict[str, list[AnyTool]] = defaultdict(list)
        for tool in agent.parts.code.values():
            groups[tool.executor].append(tool)
        bundle = code.pack({name: (tools, agent.context_type) for name, tools in groups.items()})
        environment = code.app_environment()
        runtime_env = json.loads(os.environ.get(JOB_CONFIG, "{}")).get("runtime_env", {})
        app = app_name(agent, self._settings)
        definition = await self._store.add_definition(agent.definition)
        children = {name: self._targets[child] for name, child in agent.parts.children.items()}
        keys = _model_keys(agent)
        name = digest(
            (
                app,
                definition,
                bundle,
                ascii(sorted(environment.items())),
                runtime_env,
                children,
                keys,
                agent.scaling,
                self._settings.debug,
                _HEPTAD_VERSION,
            )
        )[:12]
        target = Target(
            app=app,
            agent=agent.name,
            pool=pool_of(app, agent.name),
            deployment=name,
            definition=definition,
            context_schema=agent.definition.context_schema,
        )
        deployment = Deployment(
            target=target,
            scaling=agent.scaling,
            executor_of={
                each.name: tool.executor for tool in agent.parts.code.values() for each in (tool, *tool.hooks)
            },
            executors={name: tools[0].serving for name, tools in groups.items()},
            children=children,
            model_keys=keys,
            environment=str(self._settings.home / "environments" / f"{name}.json"),
            debug=self._settings.debug,
            runtime_env=runtime_env,
        )
        if name not in self._agents:
            Path(deployment.environment).parent.mkdir(mode=0o700, exist_ok=True)
            write_private(Path(deployment.environment), json.dumps(environment))
            records: Records = {"code": bundle, "deployments": deployment}
            await self._hold(name, records)
            self._agents[name] = records
            self._store.partitions[0].channels.listen(f"output:{name}", _show)
        self._targets[agent] = target
        return target

    async def _hold(self, name: str, records: Records, rewrite: bool = False) -> None:
        """The hold comes first, so that the supervisor cannot forget the records as they are written."""
        op = {"op": "hold", "key": name, "holder": self._holder, "lease_ms": HOLD_MS, "table": list(records)[-1]}
        if not all(await self._store.everywhere(op)) or rewrite:
            for table, record in records.items():
                await self._store.put(table, name, record)

    async def _let_go(self, name: str) -> None:
        await self._store.everywhere(
            {"op": "hold", "key": name, "holder": self._holder, "lease_ms": 0, "table": "code"}
        )


def app_name(agent: Agent, settings: Settings) -> str:
    return settings.app or f"{agent.origin.stem}-{digest(str(agent.origin))[:8]}"


def _model_keys(agent: Agent) -> dict[str, str]:
    """Models at one URL may differ in key. The URL alone is for runs that began with another chain of models."""
    keys = {}
    for index, model in enumerate(agent.models):
        keys[f"{index} {model.spec.base_url}"] = (key := model.key()) or ""
        if key:
            keys.setdefault(model.spec.base_url, key)
    return keys


def _show(printed: bytes) -> None:
    if printed:
        sys.stderr.write(printed.decode())
        sys.stderr.flush()
