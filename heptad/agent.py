"""The public `Agent`: what it is made of, checked when it is made, and the ways to run it."""

import re
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal, Unpack

from heptad.assembly import Parts, ToolLike, assemble, checked, output_schema, with_service_tools
from heptad.core.definition import Definition, Handler, Limits
from heptad.core.goals import Goal, Input, Preference, Risk
from heptad.core.learned_policy import Routing, Termination
from heptad.core.memory_policy import Memory
from heptad.core.plans import Playbook
from heptad.core.roles import Role
from heptad.core.signals import Reflection
from heptad.core.values import Json
from heptad.core.vetting import vet_definition
from heptad.errors import DefinitionError
from heptad.llm.model import Model
from heptad.runtime.deployment import Scaling
from heptad.runtime.requests import RunOptions as RunOptions
from heptad.runtime.requests import RunRequest, from_python
from heptad.tools.signature import given_schema

if TYPE_CHECKING:
    from heptad.connection import Connection
    from heptad.run import Review, Run

_NAME = re.compile(r"[\w-]{1,64}")


class Agent:
    """A model, instructions and tools. `model` may be a list, in which each stands in for the one before."""

    def __init__(
        self,
        name: str,
        *,
        model: Model | str | Sequence[Model | str],
        instructions: str = "",
        tools: Iterable[ToolLike] = (),
        description: str = "",
        version: str = "1",
        context_type: type | None = None,
        output_type: Any = None,
        inputs: Mapping[str, Input] = {},
        timezone: str = "UTC",
        risks: Sequence[Risk] = (),
        constraints: Sequence[str] = (),
        preferences: Mapping[str, Preference] = {},
        success: Sequence[str] = (),
        validators: Iterable[Callable[..., Any]] = (),
        role: Role | None = None,
        playbooks: Sequence[Playbook] = (),
        planning: Literal["stepwise", "planned"] = "stepwise",
        reflection: Reflection | None = None,
        reflection_model: Model | str | None = None,
        memory: Memory | None = None,
        routing: Routing | None = None,
        termination: Termination | None = None,
        limits: Limits | None = None,
        handlers: Iterable[Handler] = (),
        rollback: bool = False,
        cleanup: Iterable[Callable[..., Any]] = (),
        history_turns: int = 100,
        overtake_reviews: bool = False,
        min_instances: int = 1,
        max_instances: int | None = None,
        runs_per_instance: int = 256,
        isolation: Literal["shared", "run"] = "shared",
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise DefinitionError(f"An agent's name is 1 to 64 letters, digits, _ and -, which {name!r} is not.")
        self.name, self.description, self.context_type = name, description, context_type
        self.output_type, self.origin = output_type, _defining_file()
        chain = [_as_model(each) for each in (model if isinstance(model, list | tuple) else [model])]
        reflector = None if reflection_model is None else _as_model(reflection_model)
        self.models = [*chain, *filter(None, [reflector])]
        try:
            if not chain:
                raise DefinitionError("model= is empty. Give a Model.")
            self.parts: Parts = assemble(self.models, tools, cleanup, validators, output_type)
            given: dict[str, Any] = {  # checked as they are read back
                "inputs": dict(inputs),
                "risks": risks,
                "constraints": constraints,
                "preferences": dict(preferences),
                "success": success,
                "playbooks": playbooks,
                "handlers": tuple(handlers),
            }
            self.definition = checked(
                Definition(
                    name=name,
                    version=version,
                    instructions=instructions,
                    models=tuple(each.spec for each in chain),
                    contracts=self.parts.contracts,
                    limits=limits or Limits(),
                    context_schema=given_schema(context_type, "validation") if context_type else None,
                    output_schema=None if output_type is None else output_schema(output_type),
                    history_turns=history_turns,
                    rollback=rollback,
                    cleanup=self.parts.cleanup,
                    overtake_reviews=overtake_reviews,
                    quotas={n: quota for n, each in self.parts.code.items() if (quota := each.serving.quota_per_day)},
                    timezone=timezone,
                    validators=self.parts.validators,
                    role=role,
                    planning=planning,
                    reflection=reflection,
                    reflection_model=reflector.spec if reflector else None,
                    memory=memory,
                    routing=routing or Routing(),
                    termination=termination or Termination(),
                    **given,
                )
            )
            self.definition = with_service_tools(self.definition)
            vet_definition(self.definition)
            scaling = Scaling(
                min_instances=min_instances,
                max_instances=max_instances,
                runs_per_instance=runs_per_instance,
                isolation=isolation,
            )
            self.scaling = checked(scaling)
        except DefinitionError as error:
            raise DefinitionError(f"Agent {name}: {error}") from None

    async def run(self, input: str | Goal, **options: Unpack[RunOptions]) -> "Run":
        """Returns when the run has ended, or waits for a person."""
        session = await _shared_async()
        return await session.call_async(session.submit(self, self.request(input, options, wait=True)))

    def run_sync(self, input: str | Goal, **options: Unpack[RunOptions]) -> "Run":
        """As `run`. Ctrl-C cancels the run."""
        request = self.request(input, options, wait=True)
        return _shared().submit_interruptibly(self, request)

    async def start(self, input: str | Goal, **options: Unpack[RunOptions]) -> "Run":
        """Returns as soon as the run is durably accepted."""
        session = await _shared_async()
        return await session.call_async(session.submit(self, self.request(input, options)))

    def start_sync(self, input: str | Goal, **options: Unpack[RunOptions]) -> "Run":
        request = self.request(input, options)
        return _shared().call(_shared().submit(self, request))

    async def stream(self, input: str | Goal, **options: Unpack[RunOptions]) -> AsyncIterator[Json]:
        """The run's events, with the model's text as `token` events. The last is `{"type": "result", "run": Run}`."""
        session = await _shared_async()
        async for event in session.iterate_async(session.stream(self, self.request(input, options, stream=True))):
            yield event

    def stream_sync(self, input: str | Goal, **options: Unpack[RunOptions]) -> Iterator[Json]:
        request = self.request(input, options, stream=True)
        return _shared().iterate(_shared().stream(self, request))

    async def get(self, id: str, *, tenant: str | None = None) -> "Run":
        session = await _shared_async()
        return await session.call_async(session.get(self, id, tenant))

    def get_sync(self, id: str, *, tenant: str | None = None) -> "Run":
        return _shared().call(_shared().get(self, id, tenant))

    async def reviews(self, *, tenant: str | None = None) -> "list[Review]":
        """The open reviews of this agent and of the agents that it calls, oldest first."""
        session = await _shared_async()
        return await session.call_async(session.open_reviews(self, tenant))

    def reviews_sync(self, *, tenant: str | None = None) -> "list[Review]":
        return _shared().call(_shared().open_reviews(self, tenant))

    def request(self, input: str | Goal, options: RunOptions, **how: bool) -> RunRequest:
        return from_python(RunRequest, agent=self.name, input=input, **options, **how)

    def family(self) -> "list[Agent]":
        """Every agent that a run of this one may reach, this one last."""
        below = [agent for child in self.parts.children.values() for agent in child.family()]
        return [*dict.fromkeys(below), self]

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"


def _as_model(model: Any) -> Model:
    return model if isinstance(model, Model) else Model(model)


def _defining_file() -> Path:
    """Which app an agent belongs to: the file that made it, or the folder of a notebook."""
    frame: FrameType | None = sys._getframe(2)
    file = frame.f_globals.get("__file__") if frame else None
    return Path(file).resolve() if file and Path(file).exists() else Path.cwd() / "interactive"


def _shared() -> "Connection":
    from heptad.session import connection

    return connection()


async def _shared_async() -> "Connection":
    from heptad.session import connection_async

    return await connection_async()
