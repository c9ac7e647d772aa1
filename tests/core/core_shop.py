"""A small shop, and short ways to build and read a harness."""

from heptad import Agent, RunContext, tool
from heptad.testing import Harness, ScriptedModel, call

LOOK = call("get_order", order_id="A")
REFUND = call("refund", order_id="A", amount=10)


async def get_order(order_id: str) -> dict:
    """Look up an order."""
    return {"id": order_id, "status": "shipped"}


async def refund(ctx: RunContext, order_id: str, amount: int) -> dict:
    """Give money back."""
    return {"refunded": amount}


def reader(**options):
    return tool(get_order, effect="read", **options)


def writer(**options):
    return tool(refund, **{"effect": "write"} | options)


def shop(*script, repeat=False, tools=None, replace=None, config=None, **settings):
    model = ScriptedModel(*script, repeat=repeat)
    agent = Agent("shop", model=model, tools=tools or [reader(), writer()], **settings)
    return Harness(agent, tools=replace or {}, config=config, now="2026-03-04T10:00")


def in_turn(*results):
    """A stand-in that gives or raises each of these in turn, and then the last for ever."""
    left = list(results)

    async def next_result():
        result = left.pop(0) if len(left) > 1 else left[0]
        if isinstance(result, Exception):
            raise result
        return result

    return next_result


def called(harness):
    return [each.tool for each in harness.calls]


def told(harness):
    """The results in the model's last prompt."""
    return [message["content"] for message in harness.prompts[-1].messages if message["role"] == "tool"]


def events(harness, run, kind):
    return [event for event in harness.journal(run) if isinstance(event, kind)]
