"""A model that is a Python function. Like all users' code, it runs in an executor."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from heptad.core.definition import ModelSpec
from heptad.core.values import Json, Message, Prompt, Reply
from heptad.llm.model import Model
from heptad.llm.replies import estimate_usage, normal_message
from heptad.tools import AnyTool, RunContext, tool

Answer = str | Message | Reply
Respond = Callable[[Prompt, RunContext[Any]], Answer | Awaitable[Answer]]


class FunctionModel(Model):
    """`respond(prompt, ctx)` returns an answer's text, an assistant message or a `Reply`.

    It may be asked again after a crash, so it should decide from the prompt, and keep no state.
    """

    def __init__(self, respond: Respond, name: str = "function", timeout_s: float = 120.0) -> None:
        self.spec = ModelSpec(name=name, provider="function", timeout_s=timeout_s)
        self._respond = respond

    def as_tool(self, name: str) -> AnyTool:
        serve = self._serve if inspect.iscoroutinefunction(self._respond) else self._serve_blocking
        return tool(
            serve,
            effect="read",
            name=name,
            description=self.spec.name,
            timeout_s=self.spec.timeout_s,
            output_schema=None,
        )

    async def _serve(self, ctx: RunContext[Any], messages: list[Json], tools: list[Json]) -> Any:
        prompt = Prompt(messages, tools)
        return self._as_reply(prompt, await self._respond(prompt, ctx))  # type: ignore[misc]

    def _serve_blocking(self, ctx: RunContext[Any], messages: list[Json], tools: list[Json]) -> Any:
        prompt = Prompt(messages, tools)
        return self._as_reply(prompt, self._respond(prompt, ctx))  # type: ignore[arg-type]

    def _as_reply(self, prompt: Prompt, answer: Answer) -> Any:
        given = (
            answer.message if isinstance(answer, Reply) else {"content": answer} if isinstance(answer, str) else answer
        )
        message = normal_message(given)
        if isinstance(answer, Reply):
            return msgspec.to_builtins(msgspec.structs.replace(answer, message=message))
        return msgspec.to_builtins(Reply(message, usage=estimate_usage(self.spec, prompt, message)))
