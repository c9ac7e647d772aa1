"""Recorded conversations, and an agent whose model and tools play one back.

Each run carries its own part of the recording as its context, so the model and the tools keep no state.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from heptad.agent import Agent
from heptad.core.definition import Definition
from heptad.core.learned_policy import Routing
from heptad.core.transcript import annotated
from heptad.core.values import Json, Message, Prompt, as_text
from heptad.errors import BadRequest
from heptad.json_lines import MAX_LINE_CHARS
from heptad.llm.function import FunctionModel
from heptad.tools import RunContext, ToolError, Toolset
from heptad.tools.sources.function_list import read_function_tools

RECORDING_ENDED, ANSWER_REFUSED = "recording_ended", "answer_refused"
_ERROR_TEXT = re.compile(r'Error\b|\{"error":')


class _Function(msgspec.Struct):
    name: str
    arguments: Any = ""


class _Call(msgspec.Struct):
    id: str
    function: _Function


class _Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Json] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    error: bool | None = None

    @property
    def text(self) -> str:
        parts = self.content if isinstance(self.content, list) else [{"text": self.content}]
        return "".join(as_text(part.get("text") or "") for part in parts)


class UserTurn(NamedTuple):
    input: str
    context: Json  # the replies, and each call's result by its id


class Recording(msgspec.Struct):
    messages: Annotated[list[_Message], Meta(min_length=1)]
    id: str | int | None = None
    task_id: str | int | None = None
    success: bool | None = None
    tools: list[str] | None = None

    def turns(self) -> list[UserTurn]:
        """A greeting before the user's first word is left out, and so is a last word that nobody answered."""
        turns: list[UserTurn] = []
        refs: dict[str, str] = {}
        for message in self.messages:
            if message.role == "user":
                unanswered = [turns.pop().input] if turns and not turns[-1].context["replies"] else []
                turns.append(UserTurn("\n\n".join([*unanswered, message.text]), {"replies": [], "results": {}}))
            elif turns and message.role == "assistant":
                replies = turns[-1].context["replies"]
                calls = {f"t{len(turns)}_{len(replies)}_{i}": call for i, call in enumerate(message.tool_calls or ())}
                refs = {call.id: ref for ref, call in calls.items()}
                asked = [{"id": ref, "function": msgspec.to_builtins(call.function)} for ref, call in calls.items()]
                replies.append({"content": message.text, "tool_calls": asked})
            elif turns and message.role == "tool":
                if (call_id := message.tool_call_id or "") not in refs:
                    raise BadRequest(f"The result for {call_id[:80]!r} follows no such tool call.")
                failed = message.error or bool(_ERROR_TEXT.match(message.text))
                turns[-1].context["results"][refs[call_id]] = [message.text, failed]
        if not turns:
            raise BadRequest("It has no message from the user.")
        return [turn for turn in turns if turn.context["replies"]] or turns

    def narrow(self, definition: Definition) -> Definition:
        """The definition with this recording's instructions, and only the tools that were on offer in it."""
        known = {contract.name for contract in definition.contracts}
        offered = known if self.tools is None else set(self.tools)
        if missing := offered - known:
            raise BadRequest(f"Its tool {min(missing)[:80]!r} is not in the tools file. Add it there.")
        return msgspec.structs.replace(
            definition,
            instructions="\n\n".join(each.text for each in self.messages if each.role in ("system", "developer")),
            contracts=tuple(each for each in definition.contracts if each.name in offered or not each.offered),
        )


def parse(line: str) -> Recording:
    if len(line) > MAX_LINE_CHARS:
        raise BadRequest(f"A line may have {MAX_LINE_CHARS:,} characters.")
    try:
        return msgspec.json.decode(line, type=Recording)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRequest(f"{error}. Each line is one JSON object with `messages` in the chat format.") from None


def playback_agent(name: str, tools_file: Path) -> Agent:
    """Playing a result back changes nothing, so every tool is a read."""
    toolset = Toolset("recorded")
    for declared in (offer.function for offer in read_function_tools(tools_file)):
        description = (declared.description or "").strip() or declared.name
        toolset.tool(
            effect="read",
            name=declared.name,
            description=description,
            input_schema={"type": "object"} | (declared.parameters or {}),
        )(_recorded_result)
    whole = Routing(above=None)  # as the recorded model saw them
    return Agent(
        name, model=FunctionModel(_recorded_reply, "recorded"), tools=[toolset], routing=whole, max_instances=1
    )


async def _recorded_reply(prompt: Prompt, ctx: RunContext[Json]) -> Message:
    """The last result in the prompt says how far the run has got. No recording has a reply to the runtime's words."""
    last, replies = prompt.messages[-1], ctx.context["replies"]
    if last["role"] == "user" and last["content"].startswith(annotated("", "")):
        raise ToolError("The recorded answer was refused, and there is no other.", ANSWER_REFUSED)
    index = int(last["tool_call_id"].split("_")[1]) + 1 if last["role"] == "tool" else 0
    if index >= len(replies):
        raise ToolError("The recording has no further reply.", RECORDING_ENDED)
    reply: Message = replies[index]
    return reply


async def _recorded_result(_recording: RunContext[Json], **arguments: Any) -> Any:
    text, failed = _recording.context["results"].get(_recording.call_ref, ("The recording has no result.", True))
    if failed:
        raise ToolError(text)
    return text
