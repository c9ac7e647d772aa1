"""What tests of every part need: waiting for a condition, and running a command."""

import asyncio
import subprocess
import sys
import time

PATIENCE_S = 120  # under pytest's own timeout, so that the failure says what was awaited
HEPTAD = [sys.executable, "-m", "heptad"]


def until(condition, describe=lambda: "the condition never held"):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.03)
    return found


async def until_async(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await asyncio.sleep(0.005)


def heptad(*words, code=0, cwd=None):
    """Runs a command in a process of its own, and checks how it exits."""
    ran = subprocess.run([*HEPTAD, *map(str, words)], cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert ran.returncode == code and "Traceback" not in ran.stderr, ran.stdout + ran.stderr
    return ran
