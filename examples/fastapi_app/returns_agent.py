"""The agent, apart from the web app so that `heptad serve returns_agent.py` can serve it."""

import os

from heptad import Agent, Model, RunContext, tool


@tool(effect="write", approval=True)
def refund(ctx: RunContext, order: str) -> str:
    """Give the money for an order back."""
    return f"Order {order} is refunded to {ctx.user}."


returns = Agent(
    "returns",
    model=Model("qwen3", base_url=os.environ.get("MODEL_URL", "http://127.0.0.1:11434/v1")),
    instructions="You handle returns for a shop. Be brief.",
    tools=[refund],
)
