"""Runs an agent against a real llama-server, streamed and not, and checks that every run ends cleanly.

    uv run --group llama python scripts/check_llama.py [CACHE]

The model is tiny, so its calls are often cut off or wrong. That is the point: the answers are not judged.
"""

import sys
import time
from collections import Counter
from pathlib import Path

from llama_model import MODEL_NAME, llama_server

from heptad import Agent, Limits, Model, Run, ToolError, tool

INSTRUCTIONS = """Reply with a tool call only. For "Where is order ORD-7?" write:
<tool_call>
{"name": "get_order", "arguments": {"order_id": "ORD-7"}}
</tool_call>"""  # with no example, a model this small makes no call at all
GOALS = ("Where is order ORD-1?", "Refund 5 dollars on order ORD-2.", "订单 ORD-9 在哪里?")
TOO_LONG = "Where is my order? " * 1500
CASES = {
    "greedy": ({"max_tokens": 48, "temperature": 0}, GOALS),
    "sampled": ({"max_tokens": 48, "temperature": 1.2, "seed": 1}, GOALS[:2]),
    "cut off": ({"max_tokens": 24, "temperature": 0}, GOALS[:1]),
    "too long": ({"max_tokens": 24, "temperature": 0}, [TOO_LONG]),
}
FUSES = {"invalid_output", "unknown_tool", "no_progress", "repeated_failure"}
CLEAN = {"completed", "turn_limit", "context_overflow", *FUSES}


@tool(effect="read")
async def get_order(order_id: str) -> dict[str, str]:
    """Look up an order."""
    if order_id not in ("ORD-1", "ORD-2"):
        raise ToolError("There is no such order.", "not_found")
    return {"status": "shipped"}


@tool(effect="write")
async def refund(order_id: str, amount: float) -> dict[str, float]:
    """Give money back."""
    return {order_id: amount}


def ask(agent: Agent, goal: str, streamed: bool) -> tuple[Run, str]:
    if not streamed:
        return agent.run_sync(goal), ""
    events = list(agent.stream_sync(goal))
    return events[-1]["run"], "".join(event["text"] for event in events if event["type"] == "token")


def faults_of(run: Run, tokens: str, streamed: bool) -> list[str]:
    types = Counter(event["type"] for event in run.events_sync())
    checks = {
        f"it ended with {run.stop}": run.stop is not None and run.stop.reason in CLEAN,
        "a call has no result": types["planned"] == types["settled"],
        "no tokens were counted": run.usage.total_tokens > 0 or not types["replied"],
        "the streamed text lacks the answer": not streamed or tokens.endswith(run.view.output or ""),
    }
    return [fault for fault, holds in checks.items() if not holds]


def main(cache: Path) -> int:
    unclean, seen = 0, Counter[str]()
    with llama_server(cache) as base_url:
        for name, (params, goals) in CASES.items():
            model = Model(MODEL_NAME, base_url=base_url, params=params)
            agent = Agent(
                "shop", model=model, instructions=INSTRUCTIONS, tools=[get_order, refund], limits=Limits(max_turns=4)
            )
            for goal, streamed in ((goal, streamed) for goal in goals for streamed in (False, True)):
                began = time.monotonic()
                run, tokens = ask(agent, goal, streamed)
                ran = sum(event["type"] == "called" for event in run.events_sync())
                seen.update({"runs": 1, "calls asked for": run.usage.calls, "calls run": ran})
                faults = faults_of(run, tokens, streamed)
                unclean += bool(faults)
                print(
                    f"{name:9}  {'streamed' if streamed else 'whole':8}  {run.stop and run.stop.reason:16}  "
                    f"{run.usage.turns} turns  {ran}/{run.usage.calls} calls run  {time.monotonic() - began:4.1f} s  "
                    f"{goal[:32]}  {'; '.join(faults)}",
                    flush=True,
                )
    print(f"{dict(seen)}; not clean: {unclean}")
    return 1 if unclean or not seen["calls run"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else "~/.cache/heptad/llama")))
