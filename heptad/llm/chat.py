"""OpenAI-compatible chat completions."""

from heptad.core.definition import ModelSpec
from heptad.core.values import Json, Prompt
from heptad.llm.chat_stream import ChatStream
from heptad.llm.origin import as_chat, model_id, without
from heptad.llm.replies import decode_completion

PARAMS_NEEDING_TOOLS = ("tool_choice", "parallel_tool_calls")


class ChatFormat:
    read = staticmethod(decode_completion)
    stream = ChatStream

    def __init__(self, spec: ModelSpec) -> None:
        self._model = model_id(spec)
        self._fields = {"model": spec.name, **spec.params}

    def request(self, prompt: Prompt, streamed: bool) -> Json:
        request = with_tools(self._fields, prompt.tools)
        request["messages"] = [as_chat(each, self._model) if "origin" in each else each for each in prompt.messages]
        if prompt.logprobs and prompt.tools:
            request["logprobs"] = True
        if prompt.temperature is not None:
            request["temperature"] = prompt.temperature
        if streamed:
            request.update(stream=True, stream_options={"include_usage": True})
        return request


def with_tools(fields: Json, tools: list[Json]) -> Json:
    return {**fields, "tools": tools} if tools else without(fields, *PARAMS_NEEDING_TOOLS)
