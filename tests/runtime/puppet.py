"""A model that does what its input says, and the means to watch a test's runs."""

import asyncio
import json
from pathlib import Path

from helpers import until
from ledger_tools import wait_at

from heptad.core.values import Reply


def call(tool, **arguments):
    return {
        "id": "same-id-every-time",
        "type": "function",
        "function": {"name": tool, "arguments": json.dumps(arguments)},
    }


def turn(*calls, gate="", finish="tool_calls", again=None):
    """One reply, given once the gate opens. With no calls it is the answer. `again` is for a second asking."""
    return {"calls": calls, "gate": gate, "finish": finish, "again": again}


def script(*turns, **remarks):
    """An input. After these turns the model answers with a list of the results that it was shown."""
    return json.dumps({"turns": [each if "calls" in each else turn(each) for each in turns], **remarks})


def results(run):
    return json.loads(run.output)


def error_codes(run):
    return [
        json.JSONDecoder().raw_decode(r)[0]["error"]["code"] if r.startswith('{"error"') else None for r in results(run)
    ]


def events(run, kind):
    return [event for event in run.events_sync() if event["type"] == kind]


class Puppet:
    def __init__(self):
        self.prompts = {}  # by input
        self.held = 0

    async def respond(self, body):
        messages = body["messages"]
        start = max(at for at, message in enumerate(messages) if message["role"] == "user")
        goal, own = messages[start]["content"], messages[start:]
        asked_before = messages in self.prompts.setdefault(goal, [])
        self.prompts[goal].append(messages)
        turns = json.loads(goal)["turns"][sum(message["role"] == "assistant" for message in own) :]
        now = turns[0] if turns else turn()
        self.held += 1
        try:
            await wait_at(now["gate"])
        finally:
            self.held -= 1
        if calls := [now["again"]] if asked_before and now["again"] else now["calls"]:
            return Reply({"tool_calls": calls}, now["finish"])
        return json.dumps([message["content"] for message in own if message["role"] == "tool"])


class Gate(str):
    def arrivals(self):
        return [int(file.suffix[1:]) for file in Path(self).parent.glob(f"{Path(self).name}.*")]

    def reached(self):
        """Waits for a process to stop here, and gives its id."""
        return until(self.arrivals)[0]

    def open(self):
        Path(self).touch()


class Case:
    """One test's ledger and gates."""

    def __init__(self, folder, agent=None):
        self._folder, self._agent, self._gates = folder, agent, []
        self.name = folder.name
        self.ledger = folder / "ledger"
        self.ledger.touch()
        self.context = {"ledger": str(self.ledger)}

    def lines(self):
        return self.ledger.read_text().splitlines()

    def gate(self):
        self._gates.append(Gate(self._folder / f"gate{len(self._gates)}"))
        return self._gates[-1]

    def open_gates(self):
        for gate in self._gates:
            gate.open()

    def start(self, *turns, agent=None, **options):
        return (agent or self._agent).start_sync(script(*turns, case=self.name), context=self.context, **options)

    def run(self, *turns, **options):
        return self.start(*turns, **options).wait_sync()

    def start_many(self, count, *turns):
        async def start():
            goal = script(*turns, case=self.name)
            return await asyncio.gather(*(self._agent.start(goal, context=self.context) for _ in range(count)))

        return asyncio.run(start())
