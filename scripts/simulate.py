"""Run the fault simulator over many seeds, and print the trace of the first that breaks a promise.

Usage: uv run scripts/simulate.py [--seeds N] [--first SEED] [--processes N]
Each line of progress names the seeds that are done, so that --first can take up an interrupted sweep.
"""

import argparse
import gc
import multiprocessing
import sys
import time
from functools import cache
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from simulation.simulator import Finding, Simulator

SEEDS_PER_BATCH = 1000
REPORT_EVERY = 10_000


@cache
def simulator() -> Simulator:
    gc.freeze()
    gc.set_threshold(50_000)
    return Simulator()


def first_finding(seeds: range) -> Finding | None:
    return next(simulator().findings(seeds), None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=1_000_000, help="how many schedules to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    batches = [seeds[start : start + SEEDS_PER_BATCH] for start in range(0, len(seeds), SEEDS_PER_BATCH)]
    began, done = time.monotonic(), 0
    with multiprocessing.Pool(options.processes) as pool:
        for batch, finding in zip(batches, pool.imap(first_finding, batches), strict=True):
            if finding:
                print(finding)
                return 1
            done += len(batch)
            if done % REPORT_EVERY == 0 or done == len(seeds):
                seconds = time.monotonic() - began
                print(f"Seeds {seeds[0]} to {batch[-1]} are clean, after {seconds:.0f} s", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
