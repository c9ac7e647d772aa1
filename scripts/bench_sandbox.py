"""What a sandboxed call costs: the time of one that does nothing, and the memory of its process."""

import statistics
import time
from pathlib import Path

from heptad import Agent, tool
from heptad.testing import Harness, ScriptedModel, call

CALLS = 30


@tool(effect="read", sandbox=True)
def resident_kb() -> int:
    """This process's memory."""
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0])


def main() -> None:
    model = ScriptedModel(call("resident_kb"), lambda prompt: prompt.messages[-1]["content"])
    seconds, kilobytes = [], []
    with Harness(Agent("boxed", model=model, tools=[resident_kb])) as harness:
        for _ in range(CALLS):
            began = time.perf_counter()
            kilobytes.append(int(harness.run_sync("Go").output))
            seconds.append(time.perf_counter() - began)
    print(f"median of {CALLS} calls: {statistics.median(seconds):.2f} s, {statistics.median(kilobytes) / 1024:.0f} MB")


if __name__ == "__main__":
    main()
