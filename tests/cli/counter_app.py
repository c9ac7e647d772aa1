"""An agent that calls the tool that a request names, as in `pay {"amount": 5}`, and answers with what came of it."""

import asyncio
from pathlib import Path

from pydantic import BaseModel

from heptad import Agent, FunctionModel, RunContext, ToolError, Toolset, ask_user
from heptad.testing import call

tools = Toolset("counter")
hoard = []


class Branch(BaseModel):
    postcode: str = ""
    floor: int = 0


@tools.tool(effect="read")
async def branch(ctx: RunContext) -> dict:
    """Say where the caller is."""
    print(f"asked by {ctx.user}")
    return ctx.context.model_dump()


@tools.tool(effect="write", approval=True, sensitive=["pin"])
async def pay(amount: int, pin: str = "") -> dict:
    """Pay."""
    return {"paid": amount}


@tools.tool(effect="write")
async def post() -> dict:
    """Fail halfway."""
    raise KeyError("no postbox")


@tools.tool(effect="read")
async def stock() -> dict:
    """Refuse."""
    raise ToolError("None left.", code="sold_out")


@tools.tool(effect="read", timeout_s=120)
async def queue(gate: str) -> str:
    """Make the file GATE.reached, and wait for the file GATE."""
    Path(f"{gate}.reached").touch()
    while not Path(gate).exists():
        await asyncio.sleep(0.02)
    return "through"


@tools.tool(effect="read")
async def leak() -> int:
    """Keep three megabytes."""
    hoard.append(bytearray(3 << 20))
    return len(hoard)


async def respond(prompt, ctx):
    last = prompt.messages[-1]
    name, _, arguments = last["content"].splitlines()[0].partition(" ")
    if any(message["content"] == "stammer" for message in prompt.messages):
        return call("no_such_tool")
    if last["role"] == "tool":
        return f"Result: {last['content']}"
    if name in [tool["function"]["name"] for tool in prompt.tools]:
        return call(name, arguments or "{}")
    return f"Message {sum(message['role'] == 'user' for message in prompt.messages)}: {last['content']}"


counter = Agent(
    "counter", model=FunctionModel(respond), instructions="Serve.", tools=[tools, ask_user], context_type=Branch
)
