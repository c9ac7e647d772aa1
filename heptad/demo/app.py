"""The demo's support agent. With HEPTAD_DEMO_MODEL a model decides, and without it playbooks do."""

import os

import msgspec

from heptad import Agent, Model, PlanStep, Playbook
from heptad.core.definition import ModelSpec
from heptad.demo.shop import shop

_ORDER = r"(?P<order_id>ORD-\d+)"
_LOOK_UP = PlanStep("order", "get_order", {"order_id": "${goal.order_id}"})

PLAYBOOKS = [
    Playbook(
        name="track",
        match=(rf"where(?: is|'s) (?:my )?(?:order )?{_ORDER}", rf"(?:我的)?(?:订单)? ?{_ORDER} ?(?:到哪了|在哪里?)"),
        steps=(
            _LOOK_UP,
            PlanStep(
                "chase",
                "open_ticket",
                {"order_id": "${steps.order.id}", "reason": "${steps.order.days_late} days late"},
                when="steps.order.days_late > 0",
            ),
        ),
        answer="Your ${steps.order.item} is ${steps.order.status}."
        "${steps.chase == null ? '' : ' It is late, so I have opened ticket ' + steps.chase.ticket + '.'}",
    ),
    Playbook(
        name="refund",
        match=(
            rf"(?:please )?refund (?:my )?(?:order )?{_ORDER}(?:,? it .*)?",
            rf"请?(?:给)?(?:订单)? ?{_ORDER} ?退款",
        ),
        locks=("order ${goal.order_id}",),
        steps=(
            _LOOK_UP,
            PlanStep(
                "pay",
                "refund",
                {"order_id": "${steps.order.id}", "amount": "${steps.order.total}"},
                when="steps.order.status == 'delivered'",
            ),
        ),
        answer="${steps.pay == null ? 'I can refund only what is delivered, and your ' + steps.order.item + ' is '"
        " + steps.order.status : 'I have refunded your ' + steps.order.item + ' in full, as ' + steps.pay.refund}.",
    ),
]
_ANYTHING_ELSE = Playbook(
    name="help",
    when="true",
    steps=(),
    answer='With no model, I understand only "Where is ORD-1001?" and "Refund ORD-1002", for ORD-1001 to ORD-1004.',
)


class _NoModel(Model):
    """For an agent whose playbooks take every request."""

    def __init__(self) -> None:
        self.spec = ModelSpec(name="none", provider="function")


def support_agent(model: str | None, base_url: str | None) -> Agent:
    standing_by = [msgspec.structs.replace(playbook, standby=True) for playbook in PLAYBOOKS]
    return Agent(
        "demo",
        model=Model(model, base_url=base_url) if model else _NoModel(),
        instructions="You are a shop's support agent. Look an order up first. Open a ticket if it is late. "
        "Refund a delivered order in full when asked, once. Answer in one or two sentences.",
        tools=[shop],
        playbooks=standing_by if model else [*PLAYBOOKS, _ANYTHING_ELSE],
    )


support = support_agent(os.environ.get("HEPTAD_DEMO_MODEL"), os.environ.get("HEPTAD_DEMO_BASE_URL") or None)
