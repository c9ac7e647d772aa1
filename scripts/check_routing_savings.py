"""The prompt tokens that routing saves on recorded runs, played through the core with and without it.

Usage: python scripts/check_routing_savings.py FOLDER..., each with tools.json and runs.jsonl.gz.
Up to 100 runs of a quarter of the tasks are played; the router is trained on the other tasks' successful runs.
A reply that calls a tool which was not on offer is charged a second prompt, for the search that it would have needed.
"""

import asyncio
import copy
import sys
from collections import Counter
from pathlib import Path

import msgspec

from heptad import Routing
from heptad.assembly import with_service_tools
from heptad.core import tokens
from heptad.core.reading import calls_of
from heptad.core.rules import Rules
from heptad.core.situation import Situation, situation_of
from heptad.core.values import digest
from heptad.json_lines import read_lines
from heptad.models.examples import Decision
from heptad.models.files import read_runs, read_tools
from heptad.models.router.model import Router
from heptad.models.router.training import train_router
from heptad.pipelines.replay_recordings import parse, playback_agent
from heptad.testing import Harness

MOST_PLAYED = 100


def decisions_in(run, catalogue):
    for at, message in enumerate(run.messages):
        if gold := sorted({tool for _, tool, _ in calls_of(message) if tool in catalogue.index}):
            yield Decision(f"{run.id}:{at}", run.task, "", situation_of(run.messages[:at]), catalogue, gold)


async def play(agent, recording, router, catalogue):
    """With no router, every tool is offered."""
    agent, definition = copy.copy(agent), recording.narrow(agent.definition)
    agent.definition = (
        with_service_tools(msgspec.structs.replace(definition, routing=Routing())) if router else definition
    )
    permitted = Rules(definition).offered.keys()

    def rank(call):
        situation = msgspec.convert(call.arguments["situation"], Situation)
        return router.rank([Decision("", "", "", situation, catalogue, (), permitted)], Routing().offer)[0]

    counts = Counter()
    async with Harness(agent, services={"router": rank}) as harness:
        for text, context in recording.turns():
            asked = len(harness.prompts)
            run = await harness.run(text, context=context, conversation="c")
            for prompt, turn in zip(harness.prompts[asked:], harness.state(run).turns, strict=False):
                hidden = permitted - {tool["function"]["name"] for tool in prompt.tools}
                missed = any(step.plan.tool in hidden for step in turn)
                counts.update(tokens=tokens.of_prompt(prompt) * (1 + missed), missed=missed, calling=bool(turn))
    return counts


async def measure(folder):
    file, catalogue = folder / "runs.jsonl.gz", read_tools([folder / "tools.json"])
    agent, runs = playback_agent("recorded", folder / "tools.json"), list(read_runs([file]))
    held = [int(digest(("quarter", run.task)), 16) % 4 == 0 for run in runs]
    good = [run for run, out in zip(runs, held, strict=True) if run.success and not out]
    taught = [decision for run in good for decision in decisions_in(run, catalogue)]
    lines = sorted((line for (_, line), out in zip(read_lines(file), held, strict=True) if out), key=digest)
    totals = []
    for router in (None, Router(), Router.load(train_router(taught, lambda _: None).model, "The model")):
        totals.append(
            sum([await play(agent, parse(line), router, catalogue) for line in lines[:MOST_PLAYED]], Counter())
        )
    shares = [(1 - each["tokens"] / totals[0]["tokens"], each["missed"] / each["calling"]) for each in totals[1:]]
    print(f"{folder.name:16} {totals[0]['tokens']:10,}", *(f"{saved:16.0%} {missed:7.0%}" for saved, missed in shares))


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    print(f"{'set':16}     tokens untrained: saved  missed   trained: saved  missed")
    for word in sys.argv[1:]:
        asyncio.run(measure(Path(word)))
