"""Runs one attempt at a tool in this process."""

import asyncio
import inspect
import os
import sys
import traceback
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any

from msgspec.structs import replace

from heptad.core.calls import Call
from heptad.core.preview import preview
from heptad.core.schema import checker
from heptad.core.values import Failure, Outcome
from heptad.tools.context import Resources, RunContext, hidden_in_call, running_tool
from heptad.tools.failures import Failed, bad_result, classify, describe, refusal
from heptad.tools.function import AnyTool
from heptad.tools.redact import hidden_lately, safe_message, sensitive_values, spellings, with_lines
from heptad.tools.resources import ResourcePool, Secret
from heptad.tools.results import plain
from heptad.tools.sandbox.process import run_sandboxed
from heptad.tools.signature import validator
from heptad.tools.threads import Threads

MAX_MESSAGE_CHARS = 1_500
MAX_TRACEBACK_CHARS = 20_000
_RESOURCE_THREADS = 16


class _Loaded:
    """A tool with its checks compiled."""

    def __init__(self, tool: AnyTool) -> None:
        contract = tool.contract
        self.tool = tool
        self.check_arguments = checker(contract.input_schema, contract.sensitive)
        self.check_result = checker(contract.output_schema, contract.sensitive) if contract.output_schema else None
        self.convert = tool.signature.converter()
        self.is_lookup = tool.owner.contract.lookup == tool.name
        self.sandbox = tool.owner.sandbox
        self.resources: Resources | None = None


class Toolbox:
    """Serves some tools and their hooks from one event loop. Timeouts and retries are its caller's."""

    def __init__(self, tools: Iterable[AnyTool], context_type: type | None = None) -> None:
        self._tools = {each.name: _Loaded(each) for tool in tools for each in (tool, *tool.hooks)}
        self._convert_context = validator(context_type, "bad_context") if context_type else None
        self._threads = Threads(max((each.tool.serving.max_concurrency for each in self._tools.values()), default=1))
        self._resource_threads = Threads(_RESOURCE_THREADS)  # apart, so that stuck tools cannot block a tear-down
        self._pool = ResourcePool(self._resource_threads)

    @property
    def secrets(self) -> list[str]:
        """Also those not yet set up, which another resource's set-up could print."""
        owners = [each.tool.owner for each in self._tools.values()]
        resources = [each.resources for each in owners]
        resources += [each.toolset.resources for each in owners if each.toolset is not None]
        variables = {each.variable for named in resources for each in named.values() if type(each) is Secret}
        return [os.environ[variable] for variable in variables if os.environ.get(variable)]

    async def prepare(self, name: str) -> Failure | None:
        """Set up a tool's resources ahead of `call`. Giving up on this leaves no doubt: the tool has not run."""
        loaded = self._tools.get(name)
        if loaded and loaded.resources is None:
            try:
                await self._set_up(loaded)
            except Failed as failed:
                return _safe(failed.failure, self._pool.secrets)
        return None

    async def call(self, call: Call) -> Outcome:
        """Raises nothing but the cancellation of its own task. A plain function that has begun runs on regardless."""
        loaded = self._tools.get(call.tool)
        if loaded is None:
            return Outcome(error=refusal("unknown_tool", f"this executor has no tool named {call.tool[:80]!r}"))
        try:
            keywords = self._keywords(loaded, call)
            resources = loaded.resources or await self._set_up(loaded)
            signature = loaded.tool.signature
            if signature.context_parameter:
                keywords[signature.context_parameter] = self._context(call, resources)

            hidden = self._hidden(loaded.tool, call) if loaded.tool.contract.sensitive else []
            token, hiding = running_tool.set(call.tool), hidden_in_call.set(hidden)
            try:
                with hidden_lately.hiding(hidden) if hidden else nullcontext():
                    returned = await self._run(loaded, call, keywords)
            finally:
                running_tool.reset(token)
                hidden_in_call.reset(hiding)
            return self._outcome(loaded, returned)
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            return Outcome(error=self._failure(error, loaded.tool, call))

    async def close(self) -> None:
        await self._pool.close()
        for loaded in self._tools.values():
            loaded.resources = None
        self._threads.close()
        self._resource_threads.close()

    async def _run(self, loaded: _Loaded, call: Call, keywords: dict[str, Any]) -> Any:
        tool = loaded.tool
        if loaded.sandbox and not loaded.sandbox.is_entered():
            return await run_sandboxed(tool, loaded.sandbox, keywords, self._hidden(tool, call))
        if tool.signature.is_async:
            return await tool.function(**keywords)
        returned = await self._threads.run(partial(tool.function, **keywords))
        return await returned if inspect.isawaitable(returned) else returned  # a plain wrapper round an async function

    def _keywords(self, loaded: _Loaded, call: Call) -> dict[str, Any]:
        if problem := loaded.check_arguments(call.arguments):
            raise Failed(refusal("bad_arguments", problem))
        return loaded.convert(call.arguments)

    def _context(self, call: Call, resources: Resources) -> RunContext:
        context = self._convert_context(call.context or {}) if self._convert_context else call.context
        return RunContext(
            call.user, context, resources, call.key, call.run, call.tenant, call.conversation, call.ref, call.result
        )

    async def _set_up(self, loaded: _Loaded) -> Resources:
        tool, made = loaded.tool.owner, {}
        for holder in (tool,) if tool.toolset is None or tool.sandbox else (tool.toolset, tool):
            for name, factory in holder.resources.items():
                made[name] = await self._pool.get(f"{type(holder).__name__.lower()} {holder.name}", name, factory)
        loaded.resources = Resources(**made)
        return loaded.resources

    def _outcome(self, loaded: _Loaded, returned: Any) -> Outcome:
        try:
            value = plain(returned, self._pool.secrets)
        except Exception as error:
            raise Failed(bad_result(f"has no JSON form: {describe(error)}")) from None
        if (rule := loaded.tool.error_rule) and (failure := rule.failure_in(value, loaded.tool.contract)):
            raise Failed(failure)
        if loaded.check_result and (problem := loaded.check_result(value)):
            raise Failed(bad_result(f"breaks its schema: {problem}"))
        if loaded.is_lookup and (value is False or value in ("", [], {})):
            value = None
        cut = preview(value, cap := loaded.tool.contract.cap)
        return Outcome(value, shown=cut[1], cap=cap) if cut else Outcome(value)

    def _failure(self, error: BaseException, tool: AnyTool, call: Call) -> Failure:
        try:
            failure = classify(error)
        except Exception:  # the exception's own attributes raise
            failure = Failure("fault", "exception", describe(error), ended=True)
        hidden = self._hidden(tool, call)
        if failure.kind == "fault" and not isinstance(error, Failed):
            trace = safe_message("".join(traceback.format_exception(error)), hidden, MAX_TRACEBACK_CHARS)
            print(f"Tool {tool.name} failed in run {call.run}:\n{trace}", file=sys.stderr, end="")
        return _safe(failure, hidden)

    def _hidden(self, tool: AnyTool, call: Call) -> list[str]:
        names = tool.contract.sensitive
        sensitive = sensitive_values([call.arguments, call.context, call.result], names) if names else ()
        return spellings(with_lines([*sensitive, *self._pool.secrets]))


def _safe(failure: Failure, hidden: list[str]) -> Failure:
    code, message = safe_message(failure.code, (), 64), safe_message(failure.message, hidden, MAX_MESSAGE_CHARS)
    return replace(failure, code=code, message=message)
