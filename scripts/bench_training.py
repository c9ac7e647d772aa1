"""How long `heptad train` and `heptad predict` take, and their peak memory, on a tenth of the data and on all of it.

Usage: uv run scripts/bench_training.py DATA_DIR, which holds routing/toole and traces/*.
"""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measured(*arguments: object) -> str:
    began, command = time.perf_counter(), [sys.executable, "-m", "heptad", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return f"{arguments[0]} {time.perf_counter() - began:5.1f} s, {usage.ru_maxrss / 1000:4.0f} MB"


def main(data: Path) -> None:
    toole = data / "routing/toole"
    kinds = {
        "router": ([toole / "queries.jsonl.gz"], ["--tools", toole / "tools.json"]),
        "termination": (sorted(data.glob("traces/*/runs.jsonl.gz")), []),
    }
    for kind, (files, options) in kinds.items():
        for every in (10, 1):
            with tempfile.TemporaryDirectory() as folder:
                sample, model, count = Path(folder, "sample.jsonl"), Path(folder, "model"), 0
                with sample.open("wb") as out:
                    for file in files:
                        with gzip.open(file) as lines:
                            count += sum(bool(out.write(line)) for at, line in enumerate(lines) if at % every == 0)
                training = measured("train", kind, "--data", sample, "--out", model, *options)
                predicting = measured("predict", kind, "--data", sample, "--model", model)
            print(f"{kind:12} {count:7,} lines   {training}   {predicting}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
