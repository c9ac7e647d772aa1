"""Executors of a large catalogue come and go with their resources, and what they print is shown but masked."""

import logging
import os
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
import psutil
import pytest
from helpers import until
from puppet import call, error_codes, results, script

from heptad import Agent, RunContext, tool
from heptad.runtime.plan import EAGER_EXECUTORS
from heptad.tools import secret

DOOR_CODE, PIN = "open-sesame-by-the-back-door", "zq7x"
DIAGNOSIS = "a-very-private-ailment"


def connect():
    print("connecting with", os.environ["SHOP_DOOR"])


def noisy(ctx: RunContext, diagnosis: str) -> None:
    """Say secrets in every way, then fail."""
    door = ctx.resources.door
    print("printed", door, ctx.resources.pin, diagnosis, "sk-0123456789abcdefgh")
    logging.getLogger("shop").warning("logged %s %s", door, diagnosis)
    sys.stdout.writelines(["lines ", door, "\n"])
    os.write(2, f"native {door}\n".encode())
    subprocess.run(["sh", "-c", 'echo "child $SHOP_DOOR $0"', diagnosis], check=True)
    subprocess.Popen(["sh", "-c", 'sleep 0.2; echo "after the call $0"', diagnosis])
    raise ZeroDivisionError(f"no customers behind {door}")


def till(ledger):
    ledger.write_text("open")
    yield os.getpid()
    ledger.write_text("closed")


def count(ctx: RunContext) -> int:
    """Say which process opened the till."""
    return ctx.resources.till


@pytest.fixture(scope="module")
def till_file(tmp_path_factory):
    return tmp_path_factory.mktemp("till") / "state"


@pytest.fixture(scope="module")
def grocer(stack, model, till_file):
    resources = {"connection": connect, "door": secret("SHOP_DOOR"), "pin": secret("SHOP_PIN")}
    tools = [tool(noisy, effect="read", resources=resources, sensitive=["diagnosis"])]
    tills = {"till": partial(till, till_file)}
    tools += [tool(count, effect="read", name=f"count_{n}", resources=tills) for n in range(EAGER_EXECUTORS)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHOP_DOOR", DOOR_CODE)
        patch.setenv("SHOP_PIN", PIN)
        agent = Agent("grocer", model=model, tools=tools)
        agent.start_sync(script())  # deploys it with these variables
    return agent


def dashboard(stack, path, **query):
    token = (stack.settings.home / "ray-token").read_text().strip()
    url, headers = stack.stack.endpoints.dashboard_url + path, {"authorization": f"Bearer {token}"}
    return httpx.get(url, params=query, headers=headers, timeout=60, trust_env=False).raise_for_status()


def logs(stack):
    texts = []
    for folder, _, names in os.walk(stack.settings.home / "logs", followlinks=True):
        for name in names:
            with suppress(OSError):
                texts.append(Path(folder, name).read_text(errors="replace"))
    return "".join(texts)


def test_an_executor_starts_on_first_use_and_tears_its_resources_down_once_idle(case, grocer, stack, till_file):
    [pid] = map(int, results(case.run(call("count_1"), agent=grocer)))
    assert till_file.read_text() == "open"
    started = logs(stack)
    assert [n for n in range(EAGER_EXECUTORS) if f"Starting executor:grocer/count_{n}" in started] == [1]

    until(lambda: not psutil.pid_exists(pid))
    assert till_file.read_text() == "closed"
    assert results(case.run(call("count_1"), agent=grocer)) != [str(pid)]


def test_what_a_tool_says_reaches_the_developer_and_the_dashboard_masked(case, grocer, stack, capsys):
    run = case.run(call("noisy", diagnosis=DIAGNOSIS), agent=grocer)
    assert error_codes(run) == ["exception"]
    expected = [
        "connecting with ***",
        "printed *** *** *** ***",
        "logged *** ***",
        "lines ***",
        "native ***",
        "child *** ***",
        "after the call ***",
        "ZeroDivisionError: no customers behind ***",
    ]
    shown = []
    until(lambda: shown.append(capsys.readouterr().err) or all(line in "".join(shown) for line in expected))
    until(lambda: all(map(logs(stack).__contains__, expected)))

    actors = dashboard(stack, "/api/v0/actors", detail=1, limit=10_000).text
    assert "executor:grocer/noisy" in actors
    everything = "".join(shown) + logs(stack) + actors + dashboard(stack, "/api/jobs/").text + run.output
    assert [word for word in (DOOR_CODE, DIAGNOSIS, f" {PIN} ") if word in everything] == []
