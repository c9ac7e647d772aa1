"""The local Ray head: on loopback, behind a token, calling no one."""

import random
import secrets
import signal
import site
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from heptad.errors import StackError
from heptad.stack.layout import Layout, write_private
from heptad.stack.ray_variables import ray_variables
from heptad.stack.service import Service

USUAL_DASHBOARD_PORT = 8265
SPARE_PORTS = range(20_000, 32_000)  # below those that the kernel hands out, so none is taken during a restart
OBJECT_STORE_BYTES = 200_000_000
CORE_PROCESSES = {"gcs_server", "raylet"}

# Defaults for a small, mostly idle node. The user's own variables win.
THRIFT = {
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_event_stats": "0",  # timings of Ray's own handlers, taken on every call
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_raylet_check_gc_period_milliseconds": "1000",
    "RAY_local_fs_monitor_interval_ms": "1000",
    "RAY_kill_idle_workers_interval_ms": "1000",
    "RAY_gcs_pull_resource_loads_period_milliseconds": "5000",  # for an autoscaler, and there is none
    "REPORTER_UPDATE_INTERVAL_MS": "10000",  # of the processes' CPU and memory in the dashboard
    "METRICS_RECORD_INTERVAL_S": "30",  # the dashboard's measures of itself
}


class RayHead(Service):
    name = "ray"
    cure = "Ray's own logs are in ray-previous, beside that one. Mend what they name, or set RAY_ADDRESS to a cluster."
    stop_signal = signal.SIGKILL  # it holds nothing worth saving

    def __init__(self, layout: Layout, announce: Callable[[str], None], environment: dict[str, str], cwd: Path) -> None:
        super().__init__(layout, announce)
        self._environment = environment
        self._cwd = cwd
        self._core: list[int] = []
        self._port = self._dashboard_port = 0
        self.address: str | None = None
        self.dashboard_url: str | None = None

    async def launch(self) -> None:
        self.announce("Starting Ray")
        if not self._port:
            self._port, self._dashboard_port = _claim_port(), _claim_port(USUAL_DASHBOARD_PORT)
        self._prepare_files()
        options = {
            "port": self._port,
            "include-dashboard": "true",
            "dashboard-host": "127.0.0.1",
            "dashboard-port": self._dashboard_port,
            "temp-dir": self.layout.ray_temp,
            "object-store-memory": OBJECT_STORE_BYTES,
            "resources": '{"TPU": 0}',  # detecting TPUs would ask a metadata address
            # Any free ports, since the usual ones would clash with another Ray on this machine.
            "dashboard-agent-listen-port": 0,
            "min-worker-port": 0,
            "max-worker-port": 0,
        }
        command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--head", "--block", "--no-monitor"]
        command += [f"--{option}={value}" for option, value in options.items()]
        environment = THRIFT | self._environment | ray_variables(self.layout, local=True)
        environment |= {"HOME": str(self._private_home), "PYTHONUSERBASE": site.getuserbase()}
        environment["HEPTAD_HOME"] = str(self.layout.home)  # so that its jobs use this stack
        environment["RAY_START_HOOK"] = "heptad.stack.ray_hook.omit_client_server"
        self.spawn(command, environment=environment, cwd=self._cwd if self._cwd.is_dir() else self.layout.home)

    def has_started(self, pid: int) -> bool:
        if not (self.layout.ray_temp / "ray_current_cluster").exists():
            return False
        self._core = []
        for member in self.family.census():
            with suppress(psutil.Error):
                if psutil.Process(member).name() in CORE_PROCESSES:
                    self._core.append(member)
        self.address = f"127.0.0.1:{self._port}"
        self.dashboard_url = f"http://127.0.0.1:{self._dashboard_port}"
        return True

    def is_whole(self) -> bool:
        """`ray start --block` looks only once a second, and overlooks a process that ended on SIGTERM."""
        return len(self._core) >= len(CORE_PROCESSES) and all(map(self.family.is_alive, self._core))

    @property
    def _private_home(self) -> Path:
        return self.layout.home / "ray-home"

    def _prepare_files(self) -> None:
        self.layout.clear_ray_temp()
        live_logs = self.layout.logs / "ray"
        live_logs.unlink(missing_ok=True)
        live_logs.symlink_to(self.layout.ray_logs)
        if not self.layout.ray_token.exists() or not self.layout.ray_token.read_text():
            write_private(self.layout.ray_token, secrets.token_hex(32))
        # Without this file in HOME, the dashboard asks cloud metadata addresses where it is running.
        self._private_home.mkdir(mode=0o700, exist_ok=True)
        write_private(self._private_home / "ray_bootstrap_config.yaml", "{}\n")


def _claim_port(*preferred: int) -> int:
    """A free TCP port. Ray binds it seconds later, so its UDP twin is held for life to keep other stacks off it."""
    for port in (*preferred, *random.sample(SPARE_PORTS, 100)):
        address = ("127.0.0.1", port)
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as twin:
            twin.bind(address)
            socket.create_server(address).close()
            twin.detach()
            return port
    raise StackError("Ray finds no port to listen on at 127.0.0.1. Check that the loopback interface is up.")
