"""A batch under plain `ray job submit`, on a cluster started apart: stopped, resubmitted, and through a new Ray head.

Usage: uv run scripts/check_batch_job.py [--lines N] [--home DIR]
Everything listens on loopback. The judges are the tool's ledger and the archive. Exits with 1 on any violation.
"""

import argparse
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import psycopg
import redis
from check_cluster import ray_start

from heptad import stack
from heptad.core.values import Json
from heptad.serving import free_port
from heptad.settings import Settings
from heptad.stack.ray_head import THRIFT
from heptad.store.partition import key_prefix
from heptad.testing.model_server import ModelServer

PATIENCE_S = 1200
APP = '''
from pathlib import Path

from heptad import Agent, Model, tool
from books import LEDGER


@tool(effect="write")
async def pay(goal: str) -> str:
    """Pay."""
    with LEDGER.open("a") as ledger:
        ledger.write(goal + "\\n")
    return Path("receipt.txt").read_text()


@pay.lookup
def find(goal: str):
    return goal in LEDGER.read_text().split() and Path("receipt.txt").read_text()


payer = Agent("payer", model=Model("script", base_url={url!r}), tools=[pay])
'''


def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"Violation: waited {PATIENCE_S} s in vain for {what}.")
        time.sleep(0.2)


class Head:
    """A machine of its own: a new HOME, which knows the stores' URLs and nothing of the app."""

    def __init__(self, home: Path, variables: dict[str, str], held: ExitStack) -> None:
        home.mkdir()
        self._home, dashboard, log = home, free_port("127.0.0.1", 0), home / "ray.log"
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("HEPTAD_")}
        self._environment.pop("RAY_ADDRESS", None)
        self._environment |= variables | {"RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}"}
        options = [
            *("--head", "--no-monitor", f"--port={free_port('127.0.0.1', 0)}", f"--dashboard-port={dashboard}"),
            *("--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"),
            f"--temp-dir={held.enter_context(tempfile.TemporaryDirectory(dir='/tmp', ignore_cleanup_errors=True))}",
        ]
        with log.open("w") as output:
            command = ray_start(home, "127.0.0.1", *options)
            self._process = psutil.Popen(command, env=self._environment, cwd=home, stdout=output, stderr=output)
        held.callback(self.lose)
        until(lambda: "Ray runtime started" in log.read_text() or self._process.poll() is not None, "the Ray head")

    def job(self, *words: str | Path, check: bool = True) -> str:
        ran = subprocess.run(["ray", "job", *words], env=self._environment, capture_output=True, text=True)
        if check and ran.returncode:
            sys.exit(ran.stdout + ran.stderr)
        return ran.stdout

    def lose(self) -> None:
        if self._process.poll() is None:
            for process in (self._process, *self._process.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()
        stack.down(Settings(home=self._home / ".heptad"))  # its launcher is no child of Ray's


def write_project(folder: Path, url: str, ledger: Path, lines: int, bad: list[int]) -> None:
    folder.mkdir()
    (folder / "app.py").write_text(APP.format(url=url))
    (folder / "books.py").write_text(f"from pathlib import Path\n\nLEDGER = Path({str(ledger)!r})\n")
    (folder / "receipt.txt").write_text("Paid.")
    goals = ('{"input": ' if n in bad else json.dumps({"input": f"goal-{n}"}) for n in range(1, lines + 1))
    (folder / "goals.jsonl").write_text("\n".join(goals))


def check(home: Path, lines: int, held: ExitStack) -> Json:
    asked: Counter[str] = Counter()

    def respond(body: Json) -> str | Json:
        last = body["messages"][-1]
        if last["role"] == "tool":
            return str(last["content"])
        asked[last["content"]] += 1
        function = {"name": "pay", "arguments": json.dumps({"goal": last["content"]})}
        return {"tool_calls": [{"id": "1", "type": "function", "function": function}]}

    stores = Settings(home=home / "stores", redis_url=None, postgres_url=None, ray_address=None)
    endpoints = held.enter_context(stack.attach(stores, ray=False)).endpoints
    database = held.enter_context(psycopg.connect(endpoints.postgres_url, autocommit=True))
    ledger, results, bad = home / "ledger", home / "results.jsonl", [2, lines // 2, lines]
    ledger.touch()
    server = held.enter_context(ModelServer(respond, latency_s=0.05, record=False))
    write_project(home / "project", server.url, ledger, lines, bad)
    Path(stack.ray_environment(stores)["RAY_AUTH_TOKEN_PATH"]).write_text(secrets.token_hex(32))
    variables = THRIFT | stack.ray_environment(stores)
    variables |= {
        "RAY_START_HOOK": "heptad.stack.ray_hook.omit_client_server",
        "HEPTAD_REDIS_URL": endpoints.redis_urls[0],
        "HEPTAD_POSTGRES_URL": endpoints.postgres_url,
        "HEPTAD_BLOB_URL": str(home / "blobs"),
    }

    def paid() -> list[str]:
        return ledger.read_text().split()

    def submit(head: Head, name: str, *options: str) -> str:
        print(f"Submitting the {name} job, with {len(paid()):,} paid", file=sys.stderr, flush=True)
        batch = ("heptad", "batch", "app.py", "goals.jsonl", "--out", results)
        options = (f"--submission-id={name}", f"--working-dir={home / 'project'}", *options)
        return head.job("submit", *options, "--", *batch, check="--no-wait" in options)

    began, head = time.monotonic(), Head(home / "head-1", variables, held)
    submit(head, "first", "--no-wait")
    until(lambda: len(paid()) > lines * 0.3, "the first job's runs")
    head.job("stop", "first")
    report: Json = {"paid when the job was stopped": (at_stop := len(paid()))}

    submit(head, "second", "--no-wait")
    until(lambda: len(paid()) > max(lines * 0.6, at_stop + 100), "the second job's runs")
    report["model calls repeated after the stop"] = asked.total() - len(asked)
    head.lose()
    [(lost_at,)] = database.execute("SELECT now()")
    live = redis.Redis.from_url(endpoints.redis_urls[0], decode_responses=True)
    caught = [key.partition(":")[2] for key in live.zrange(f"{key_prefix(0)}live:default", 0, -1)]
    report |= {"paid when the head was lost": len(paid()), "runs that only Redis had then": len(caught)}

    log = submit(Head(home / "head-2", variables, held), "third")
    (home / "third.log").write_text(log)
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    goals = [f"goal-{number}" for number in range(1, lines + 1) if number not in bad]
    until(lambda: not live.zcard(f"{key_prefix(0)}live:default"), "the archive")
    archived = dict(database.execute("SELECT id, created_at FROM heptad.runs WHERE status = 'succeeded'").fetchall())
    [(runs,)] = database.execute("SELECT count(*) FROM heptad.runs")
    faults = {
        "a fault came after the end": not at_stop < report["paid when the head was lost"] < len(goals) or not caught,
        "writes that are missing or repeated": sorted(paid()) != sorted(goals),
        "runs that are missing or repeated": not runs == len(archived) == len(goals),
        "runs lost with the head": [run for run in caught if run not in archived or archived[run] > lost_at],
        "results out of order": [row["line"] for row in rows] != list(range(1, lines + 1)),
        "wrong results": [row for row in rows if (row["output"] == "Paid.") == (row["line"] in bad)][:5],
        "bad lines not reported": [number for number in bad if f"goals.jsonl, line {number}: " not in log],
    }
    report |= {"runs": runs, "writes": len(paid()), "seconds": round(time.monotonic() - began)}
    return report | {"violations": {name: found for name, found in faults.items() if found}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lines", type=int, default=10_000)
    parser.add_argument("--home", type=Path, help="a new folder, in which the logs and the ledger are kept afterwards")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the head is stopped
    with ExitStack() as held:
        home = arguments.home or Path(held.enter_context(tempfile.TemporaryDirectory())) / "check"
        home.mkdir(mode=0o700)
        report = check(home.resolve(), arguments.lines, held)
    print(json.dumps(report, indent=2))
    sys.exit(bool(report["violations"]))


if __name__ == "__main__":
    main()
