"""A small shop for agents to work in. The harness records which calls reached it."""

from heptad import Agent, StatusField, tool
from heptad.testing import Harness, ScriptedModel

MONDAY = "2026-12-28T10:00Z"


@tool(effect="read", status=StatusField("status", {"shipped": ("shipped", "已发货"), "paid": ("paid",)}))
def get_order(order_id: str) -> dict:
    """Look up an order."""
    return {"id": order_id, "status": "paid", "total": 80}


@tool(effect="read")
def offers() -> list[dict]:
    """List what can be bought."""
    return [{"amount": 900, "days": 1}, {"amount": 300, "days": 2}, {"amount": 100, "days": 9}]


@tool(effect="write")
def refund(order_id: str, amount: float) -> dict:
    """Give money back."""
    return {"refunded": amount}


@tool(effect="write")
def voucher(order_id: str) -> dict:
    """Give a voucher."""
    return {"code": "V1"}


TOOLS = [get_order, offers, refund, voucher]


def desk(*replies, stand_ins=None, now=MONDAY, config=None, **options):
    model = ScriptedModel(*replies or [AssertionError("no model was to be asked")])
    agent = Agent("desk", **{"model": model, "tools": TOOLS} | options)
    return Harness(agent, tools=stand_ins or {}, now=now, config=config)


def called(harness):
    return [name for name, _ in harness.calls]


def errors(harness, run):
    return [step.error_code for step in harness.state(run).steps.values() if step.is_action]


def told(harness):
    return harness.prompts[-1].messages[-1]["content"]


def offered(prompt):
    return [each["function"]["name"] for each in prompt.tools]
