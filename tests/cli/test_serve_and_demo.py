import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
from helpers import until
from terminal import APP, Terminal

NOTEBOOK = [
    "import asyncio\nfrom heptad import Agent, tool\nfrom heptad.testing import ScriptedModel, call\nprice = 1",
    '@tool(effect="read")\ndef quote() -> int:\n    "Quote."\n    print("quoting", price)\n    return price',
    'model = ScriptedModel(call("quote"), lambda prompt: prompt.messages[-1]["content"])',
    'agent = Agent("quoter", model=model, tools=[quote])',
    'async def cell():\n    print(agent.run_sync("How much?").output)',
    "asyncio.run(cell())",
    "price = 2",
    "asyncio.run(cell())",
]


def processes_of(home):
    return [
        each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get("HEPTAD_HOME") == home
    ]


def test_serve_reloads_then_drains_and_stops_the_stack_that_it_started(heptad, tmp_path, monkeypatch):
    app, gate, home = Path(shutil.copy(APP, tmp_path)), tmp_path / "gate", str(tmp_path / "home")
    monkeypatch.setenv("HEPTAD_HOME", home)
    with Terminal("serve", app, "--port", "0", "--reload", cwd=tmp_path, HEPTAD_API_KEY="k" * 32) as terminal:
        url = terminal.expect("Serving counter at ")
        terminal.expect("dashboard")

        def post(text, **more):
            body, headers = {"agent": "counter", "input": text, **more}, {"authorization": f"Bearer {'k' * 32}"}
            return httpx.post(f"{url}/v1/runs", json=body, headers=headers, timeout=120, trust_env=False).json()

        assert post("Hi", wait=True)["output"] == "Message 1: Hi"
        source = app.read_text()
        app.write_text("def broken(")
        terminal.expect("Still serving the last good version")
        assert post("Hi", wait=True)["output"] == "Message 1: Hi"
        app.write_text(source.replace('f"Message', 'f"Letter'))
        terminal.expect("Reloaded")
        assert post("Hi", wait=True)["output"] == "Letter 1: Hi"
        under_way = post(f'queue {{"gate": "{gate}"}}')["id"]
        until((tmp_path / "gate.reached").exists)
        assert len(processes_of(home)) > 5
        terminal.process.send_signal(signal.SIGTERM)
        terminal.expect("Draining")
        gate.touch()
        assert terminal.process.wait() == 0
    until(lambda: not processes_of(home))
    assert "is down" in heptad("status", status=3).out
    assert heptad("runs", "show", under_way, "--json").json["status"] == "succeeded"
    assert "was not up" in heptad("down").out


def test_the_demo_serves_runs_of_each_kind_and_then_refunds_once_through_a_crash(heptad, stack):
    with Terminal("demo", "--serve", "--port", "0") as terminal:
        terminal.expect("Ctrl-C stops")
        statuses = {run["status"] for run in heptad("runs", "--agent", "demo", "--json").json["items"]}
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.process.wait() == 0
    assert statuses >= {"succeeded", "failed", "waiting"}
    shown = heptad("demo").out
    assert "kill -9" in shown and "Another took over" in shown
    assert stack.call(stack.store.archive.query("SELECT order_id FROM heptad_demo.refunds")) == [("ORD-1002",)]
    assert heptad("runs", "--agent", "demo", "--status", "waiting", "--json").json["items"] == []


def test_cells_with_no_file_run_inside_a_loop_and_never_run_stale(stack, tmp_path):
    kernel = f"for source in {NOTEBOOK!r}: exec(compile(source, '<cell>', 'exec'))"
    ran = subprocess.run([sys.executable, "-c", kernel], cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout.split() == ["1", "2"], ran.stderr
    assert "quoting 1" in ran.stderr and "quoting 2" in ran.stderr
