"""Models that say what a test tells them to. They work in the harness and on the real runtime."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import msgspec

from heptad.core.values import Json, Message, Prompt, Reply, as_text
from heptad.errors import DefinitionError
from heptad.llm.function import Answer, FunctionModel
from heptad.tools import RunContext, ToolError

Line: TypeAlias = "Answer | list[Message] | Exception | Callable[[Prompt], Line]"


def call(tool: str, text: str | None = None, /, **arguments: Any) -> Message:
    """A reply that calls one tool. `text` is sent in place of the arguments, exactly as written."""
    function = {"name": tool, "arguments": as_text(arguments) if text is None else text}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": "", "type": "function", "function": function}]}


class ScriptedModel(FunctionModel):
    """Gives its replies in order, from the first for each conversation, or for each run that is in none.

    A reply is an answer's text, a `call`, a list of calls made together, an assistant message, a `Reply`, an
    exception to fail with, or a function from the prompt to any of these. With `repeat`, the script goes round.
    """

    def __init__(self, *replies: Line, repeat: bool = False) -> None:
        if not replies:
            raise DefinitionError('A script needs a reply, as in ScriptedModel(call("get_order", id="1"), "Done.").')
        super().__init__(self._next, "scripted")
        self._replies, self._repeat = replies, repeat
        self._given: Counter[tuple[str | None, ...]] = Counter()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh."""
        return partial(ScriptedModel, repeat=self._repeat), self._replies

    async def _next(self, prompt: Prompt, ctx: RunContext[Any]) -> Answer:
        listener = (ctx.tenant, ctx.user, ctx.conversation) if ctx.conversation else (ctx.tenant, ctx.run)
        given, length = self._given[listener], len(self._replies)
        if given >= length and not self._repeat:
            message = (
                f"The model was asked for reply {given + 1}, and its script has {length}. Add one, or repeat=True."
            )
            raise ToolError(message, "script_ended")
        self._given[listener] += 1
        return _as_answer(self._replies[given % length], prompt)


class RecordedModel(ScriptedModel):
    """Gives the assistant's side of a recorded conversation, whose messages are in the chat-completions format."""

    def __init__(self, messages: Iterable[Json]) -> None:
        super().__init__(*(message for message in messages if message.get("role") == "assistant"))


def _as_answer(line: Line, prompt: Prompt) -> Answer:
    if isinstance(line, Exception):
        raise line
    if callable(line):
        return _as_answer(line(prompt), prompt)
    if isinstance(line, list):
        line = {"tool_calls": [each for message in line for each in message["tool_calls"]]}
    if isinstance(line, dict | Reply):  # reading a reply changes it in place
        return msgspec.json.decode(msgspec.json.encode(line), type=type(line))
    return line
