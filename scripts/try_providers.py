"""Runs a tool exchange through each API, streamed and not, against a real llama.cpp server.

uv run --group llama python scripts/try_providers.py [CACHE]
"""

import asyncio
import sys
from pathlib import Path

from llama_model import MODEL_NAME, llama_server

from heptad import Model
from heptad.core.values import Prompt, Reply
from heptad.llm.clients import client_for

SCHEMA = {"type": "object", "properties": {"id": {"type": "string", "enum": ["ORD-1"]}}, "required": ["id"]}
TOOLS = [{"type": "function", "function": {"name": "get_order", "description": "Find an order.", "parameters": SCHEMA}}]
CALL = {"id": "a", "type": "function", "function": {"name": "get_order", "arguments": '{"id": "ORD-1"}'}}
QUESTION = {"role": "user", "content": "Where is ORD-1?"}
# So small a model makes a call only when it has been shown one.
EXAMPLE = [
    {"role": "system", "content": "Always call the tool."},
    *[
        QUESTION,
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "a", "content": "shipped"},
        {"role": "assistant", "content": "It has shipped."},
    ]
    * 2,
]


async def exchange(url, api, streamed):
    settings = {"temperature": 0, "max_tokens": 48, "tool_choice": "required"}
    client, pieces = client_for(Model(MODEL_NAME, base_url=url, api=api, **settings).spec, None), []
    on_text, messages = pieces.append if streamed else None, [*EXAMPLE, QUESTION]
    try:
        first = await client.complete(Prompt(messages, TOOLS, logprobs=True), on_text)
        print(api, "streamed" if streamed else "whole", first, sep="\n  ", flush=True)
        if not (isinstance(first, Reply) and (calls := first.message.get("tool_calls"))):
            return False
        results = [{"role": "tool", "tool_call_id": call["id"], "content": "shipped"} for call in calls]
        pieces.clear()
        second = await client.complete(prompt := Prompt([*messages, first.message, *results], []), on_text)
        if not isinstance(second, Reply) and second.code == "connection_lost":  # llama.cpp hangs up after a stream
            second = await client.complete(prompt, on_text)
        print(f"  {second}", flush=True)
        return isinstance(second, Reply) and (not streamed or "".join(pieces) == second.message["content"])
    finally:
        await client.close()


if __name__ == "__main__":
    with llama_server(Path(sys.argv[1] if len(sys.argv) > 1 else "~/.cache/heptad/llama")) as url:
        ways = [(api, streamed) for api in ("chat", "responses", "messages") for streamed in (False, True)]
        failed = [way for way in ways if not asyncio.run(exchange(url, *way))]
    sys.exit(f"Failed: {failed}" if failed else 0)
