"""How long commands take, from the shell's point of view: a first run in a new home, and each with the stack up."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

RUN = ["run", "heptad.demo.app", "Where is ORD-1004?"]
WITH_THE_STACK_UP = [
    RUN,
    ["runs"],
    ["runs", "explain", "first"],
    ["reviews"],
    ["status"],
    ["config", "show"],
    ["--help"],
]
REPEATS = 5


def seconds(home: str, arguments: list[str]) -> float:
    began, command = time.perf_counter(), [sys.executable, "-m", "heptad", *arguments]
    ran = subprocess.run(command, cwd=home, env=os.environ | {"HEPTAD_HOME": home}, capture_output=True, text=True)
    if ran.returncode:
        sys.exit(ran.stderr)
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        print(f"{seconds(home, [*RUN, '--id', 'first']):5.2f} s  run in a new home, until the stack has stopped again")
        try:
            print(f"{seconds(home, ['up']):5.2f} s  up")
            print(f"{seconds(home, RUN):5.2f} s  run, starting the agent's actors")
            for arguments in WITH_THE_STACK_UP:
                median = statistics.median(seconds(home, arguments) for _ in range(REPEATS))
                print(f"{median:5.2f} s  {' '.join(arguments[:2])}", flush=True)
        finally:
            seconds(home, ["down"])


if __name__ == "__main__":
    main()
