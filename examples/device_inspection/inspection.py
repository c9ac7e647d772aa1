"""Inspect a pump. When the warm tier shows that it keeps overheating, a Ray job goes through the cold tier too.

Memory belongs to the run's `user`, which here is the site. The playbook needs no model.

python inspection.py
heptad run inspection.py "Inspect PUMP-7" --user north-plant
"""

import time

from heptad import Agent, Input, Memories, Memory, Model, PlanStep, Playbook, ToolError, tool

TEMPERATURES = {"PUMP-3": 61, "PUMP-7": 94}


@tool(effect="read")
def read_sensor(device: str) -> dict:
    """A pump's bearing temperature just now."""
    if device not in TEMPERATURES:
        raise ToolError(f"There is no device {device}.", code="no_device")
    return {"celsius": TEMPERATURES[device]}


OVERHEATED = {"subject": "${goal.device}", "predicate": "overheated"}
ALERT = OVERHEATED | {"object": "${string(steps.reading.celsius)} C", "category": "alert"}

inspect = Playbook(
    name="inspect",
    match=[r"(?:inspect|巡检)\s*(?P<device>[\w-]+)"],
    steps=[
        PlanStep("reading", "read_sensor", {"device": "${goal.device}"}),
        PlanStep("alert", "remember", ALERT, when="steps.reading.celsius > 85"),
        PlanStep("recent", "recall", OVERHEATED, when="steps.alert != null"),
        PlanStep("history", "analyze_history", OVERHEATED, when="steps.recent != null && steps.recent.size() >= 3"),
    ],
    answer="${goal.device} is at ${steps.reading.celsius} C."
    "${steps.history == null ? '' : ' It has overheated ' + string(steps.recent.size()) + ' times in 72 hours, and '"
    " + string(steps.history.count) + ' in all. Plan an overhaul.'}",
)

inspection = Agent(
    "inspection",
    model=Model("qwen3", base_url="http://127.0.0.1:8000/v1"),
    instructions="Inspect the pump. Remember a reading over 85 C as an alert. After three, analyze its history.",
    tools=[read_sensor],
    inputs={"device": Input("the pump's name", question="Which pump?")},
    memory=Memory(analysis=True),
    playbooks=[inspect],
)


def record_the_past(site: str) -> None:
    """An alert lasts 72 hours, so all but the first two belong in the cold tier."""
    for number, days in enumerate((1, 2, 9, 20, 45, 80, 130)):
        when = time.time() - days * 86400
        Memories().remember_sync(
            "PUMP-7", "overheated", f"{93 - number} C", user=site, category="alert", created_at=when
        )


if __name__ == "__main__":
    Memories().forget_sync("PUMP-7", user="north-plant")
    record_the_past("north-plant")
    for pump in TEMPERATURES:
        print(inspection.run_sync(f"Inspect {pump}", user="north-plant").output)
