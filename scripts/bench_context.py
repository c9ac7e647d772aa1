"""How much of what the next call needs survives trimming, on recorded conversations.

    python scripts/bench_context.py TRACES/tau_*/runs.jsonl.gz

Before each recorded call, the context gets the instructions and half the tokens of the rest. An argument's value
counts if the whole history had it, outside the instructions. The baseline keeps the newest messages that fit.
"""

import gzip
import json
import re
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

from heptad.core import tokens
from heptad.core.context import Context
from heptad.core.shortening import Stretch

LONG = 20  # messages before the call


def leaves(value):
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from leaves(inner)
    elif value is not None and not isinstance(value, bool) and len(str(value)) >= 2:
        yield str(value)


def text_of(messages):
    calls = (call["function"]["arguments"] for message in messages for call in message.get("tool_calls", ()))
    return "\n".join([*(message.get("content") or "" for message in messages), *calls])


def has(text, value):
    return value in text and re.search(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", text) is not None


def truncated(messages, room):
    start = len(messages)
    while start and (room := room - tokens.of_messages([messages[start - 1]])) >= 0:
        start -= 1
    return messages[start:]


def measure(path):
    counts = Counter()
    for line in gzip.decompress(path.read_bytes()).splitlines():
        system, *messages = json.loads(line)["messages"]
        starts = sorted({0, *(i for i, message in enumerate(messages) if message["role"] == "user")})
        turns = [Stretch(messages[start:end]) for start, end in pairwise(starts)]
        for position, message in enumerate(messages):
            if position < LONG or not message.get("tool_calls"):
                continue
            before = messages[:position]
            whole = text_of(before)
            arguments = [json.loads(call["function"]["arguments"]) for call in message["tool_calls"]]
            needed = {value for value in leaves(arguments) if has(whole, value) and not has(system["content"], value)}
            if not needed:
                continue
            room, earlier = tokens.of_messages(before) // 2, sum(start < position for start in starts) - 1
            context = Context(turns[:earlier], before[starts[earlier] :])
            context.keep_window(12, 0)
            context.fit(room, 0)
            assembled = context.messages()
            ours, plain = text_of(assembled), text_of(truncated(before, room))
            counts.update(calls=1, values=len(needed), over_budget=tokens.of_messages(assembled) > room)
            counts["assembler"] += sum(has(ours, value) for value in needed)
            counts["truncation"] += sum(has(plain, value) for value in needed)
    return counts


def show(name, counts):
    shares = "  ".join(f"{way} {counts[way] / counts['values']:.1%}" for way in ("assembler", "truncation"))
    print(f"{name:12} {counts['calls']:5} calls {counts['values']:6} values  {shares}  too big {counts['over_budget']}")


if __name__ == "__main__":
    total = Counter()
    for path in map(Path, sys.argv[1:]):
        show(path.parent.name, counts := measure(path))
        total += counts
    show("all", total)
