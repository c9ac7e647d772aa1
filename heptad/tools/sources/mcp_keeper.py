"""A script that stands between an executor and its MCP server, and ends the server when the executor dies.

A server should exit when its input closes, but a stuck one does not, and `kill -9` leaves nobody else to see to it.
The SDK starts this as the leader of a new process group. Arguments: the executor's process id, then the command.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time


def end_group() -> None:
    os.killpg(os.getpid(), signal.SIGKILL)


def watch(executor: int) -> None:
    while os.getppid() == executor:
        time.sleep(0.2)
    end_group()


def die_with_keeper() -> None:
    """Ray may kill an actor's direct children, and so this script, before it can act."""
    if sys.platform == "linux":
        import ctypes

        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def main(executor: str, *command: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # the server gets it too, and may take its time
    try:
        server = subprocess.Popen(command, preexec_fn=die_with_keeper)
    except OSError as error:
        sys.exit(f"the MCP server could not be started: {error}")
    os.close(0)
    os.close(1)  # so that the pipe closes as soon as the server has gone
    threading.Thread(target=watch, args=[int(executor)], daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        server.wait()
    end_group()  # whatever the server left running


if __name__ == "__main__":
    main(*sys.argv[1:])
