"""The `support` workload through POST /v1/runs with default settings, beside the peers, in one run.

Usage: uv run scripts/bench_support.py BENCH_DIR [--peers-python PYTHON] [--peers NAME...] [--plot FILE.svg]
BENCH_DIR holds stub_llm.py and peers.py. PYTHON is an interpreter with the peers installed.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import psycopg
from support_app import support
from support_load import TABLE_BYTES, fresh_stack, stub_model

from heptad import stack
from heptad.plots import bar_chart
from heptad.settings import Settings

PEER_CONCURRENCY = (8, 32, 128)


def measure_heptad(arguments: argparse.Namespace, model_url: str) -> list[dict]:
    results = []
    with fresh_stack() as served:
        served.offer(support(model_url))
        for clients in arguments.concurrency:
            results.append({"peer": "heptad"} | served.closed_loop("support", clients, arguments.seconds))
            print(json.dumps(results[-1]), flush=True)
        print(f"heptad: {served.value(TABLE_BYTES, 'heptad') // served.archived()} bytes a run in PostgreSQL")
    return results


def measure_peers(arguments: argparse.Namespace, model_url: str) -> list[dict]:
    """With no Ray, which would take CPU from them."""
    results = []
    with tempfile.TemporaryDirectory() as home, stack.attach(Settings(home=home), ray=False) as servers:
        postgres_url = servers.endpoints.postgres_url
        for peer in arguments.peers:
            for concurrency, processes in ((1, 1), *((each, 2) for each in PEER_CONCURRENCY)):
                command = [arguments.peers_python, arguments.bench / "peers.py", peer, model_url, postgres_url]
                command += map(str, (concurrency, arguments.seconds, processes))
                results.append(json.loads(subprocess.check_output(command).splitlines()[-1]))
                print(json.dumps(results[-1]), flush=True)
            if peer == "langgraph-postgres":
                with psycopg.connect(postgres_url) as connection:
                    [size] = connection.execute(TABLE_BYTES, ["public"]).fetchone()
                    [runs] = connection.execute("SELECT count(DISTINCT thread_id) FROM checkpoints").fetchone()
                print(f"{peer}: {size // runs} bytes a run in PostgreSQL")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path)
    parser.add_argument("--peers-python")
    parser.add_argument("--peers", nargs="*", default=["langgraph-postgres", "agno"])
    parser.add_argument("--concurrency", nargs="+", type=int, default=[1, 32, 256, 512, 1024])
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()

    with stub_model(arguments.bench, arguments.peers_python) as model_url:
        results = measure_heptad(arguments, model_url)
        results += measure_peers(arguments, model_url) if arguments.peers_python and arguments.peers else []
    ranked = sorted(results, key=lambda result: -result["runs_per_s"])
    best = {result["peer"]: next(r for r in ranked if r["peer"] == result["peer"])["runs_per_s"] for result in ranked}
    for peer, rate in best.items():
        print(f"{peer:20} {rate:8.1f} runs/s   Heptad is {best['heptad'] / rate:.1f} times that")
    if arguments.plot:
        arguments.plot.write_text(bar_chart(best, title="The support workload, on two cores", label="runs a second"))


if __name__ == "__main__":
    main()
