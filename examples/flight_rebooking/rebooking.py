"""Rebook a flight. The two playbooks need no model; a request in other words goes to the one named below.

heptad run rebooking.py "Move booking 1001 to tomorrow" --user li
heptad run rebooking.py "Move booking 1001 to tomorrow" --user li --prefer fast=1 --constraint "args.fee <= 100"
heptad run rebooking.py "请把订单1002改签到下周三" --user li
"""

from airline import airline

from heptad import Agent, Input, Model, PlanStep, Playbook, Preference, Risk

BOOKING = {"booking": "${goal.booking}"}
BEST = {"flight": "${steps.options[0].flight}", "fee": "${steps.options[0].fee}", "day": "${goal.day}"}
STEPS = [
    PlanStep("current", "get_booking", BOOKING),
    PlanStep("options", "search_flights", {"route": "${steps.current.route}", "day": "${goal.day}"}),
    PlanStep("moved", "rebook", BOOKING | BEST, when="steps.options.size() > 0"),
    PlanStep("voucher", "give_voucher", BOOKING, when="steps.moved != null && steps.current.delay_minutes >= 180"),
]

in_english = Playbook(
    name="rebook",
    match=[r"(?:please )?(?:move|change|rebook) (?:my )?booking (?P<booking>\d+)(?: (?:to|for) (?P<day>.+))?"],
    steps=STEPS,
    locks=["booking ${goal.booking}"],
    answer="${steps.moved == null ? 'No flight fits' : 'You are on ' + steps.moved.flight} on ${goal.day}."
    "${steps.voucher == null ? '' : ' Sorry for the delay: your meal voucher is ' + steps.voucher + '.'}",
)
in_chinese = Playbook(
    name="改签",
    match=[r"请?(?:帮我)?把?订单\s*(?P<booking>\d+)\s*改签?(?:到(?P<day>.+))?"],
    steps=STEPS,
    locks=["booking ${goal.booking}"],
    answer="${goal.day} ${steps.moved == null ? '没有合适的航班' : '已改签至 ' + steps.moved.flight}。"
    "${steps.voucher == null ? '' : '航班延误，补偿餐券 ' + steps.voucher + '。'}",
)

rebooking = Agent(
    "rebooking",
    model=Model("qwen3", base_url="http://127.0.0.1:8000/v1"),
    instructions="Move the passenger's booking to the best flight of the day asked for. Answer in their language.",
    tools=[airline],
    timezone="Asia/Shanghai",
    inputs={
        "booking": Input("the booking's number", "integer", question="Which booking? 请问订单号？"),
        "day": Input("the new day of travel", "date", tense="future", question="Which day? 请问改到哪天？"),
    },
    risks=[Risk("goal.day < today", "That day has passed.", then="refuse")],
    constraints=["args.fee <= 800", "args.booking == goal.booking", "args.day == goal.day"],
    preferences={
        "cheap": Preference("search_flights", "-item.fee", weight=0.6),
        "fast": Preference("search_flights", "-item.hours", weight=0.4),
    },
    success=["results.rebook.day == goal.day"],
    playbooks=[in_english, in_chinese],
)
