"""Running the keeper: the Ray driver that keeps Heptad's supervisor actor alive."""

import asyncio
import json
import sys
from collections.abc import Callable
from pathlib import Path

from heptad.stack.layout import Layout, write_private
from heptad.stack.protocol import Endpoints, Message
from heptad.stack.ray_head import RayHead
from heptad.stack.ray_variables import JOB_CONFIG, ray_variables
from heptad.stack.service import Service


class Keeper(Service):
    name = "keeper"
    cure = "Mend what the log names, and check RAY_ADDRESS and the HEPTAD_* URLs if you set them."
    stop_timeout_s = 10  # it uses them to let the archive catch up

    def __init__(
        self,
        layout: Layout,
        announce: Callable[[str], None],
        hold: Message,
        head: RayHead | None,
        stores: list[Service],
        endpoints: Callable[[], Endpoints],
    ) -> None:
        super().__init__(layout, announce)
        self._hold = hold
        self._head = head
        self._needs = [*stores, head] if head else stores
        self._endpoints = endpoints
        self._head_pid: int | None = None

    async def launch(self) -> None:
        while not all(service.ready for service in self._needs):
            await asyncio.sleep(0.02)
        self._head_pid = self._head.pid if self._head else None
        endpoints = self._endpoints()
        stack_file = self.layout.runtime / "stack.json"
        urls = {"redis_urls": endpoints.redis_urls, "postgres_url": endpoints.postgres_url}
        write_private(stack_file, json.dumps({"settings": self._hold["settings"], **urls}))
        environment = self._hold["environment"] | ray_variables(self.layout, local=self._head is not None)
        environment |= {"RAY_ADDRESS": endpoints.ray_address, "HEPTAD_STACK_FILE": str(stack_file)}
        environment.pop(JOB_CONFIG, None)  # or every actor would inherit the folder of the job that came first
        cwd = Path(self._hold["cwd"])
        command = [sys.executable, "-P", "-m", "heptad.actors.keeper"]
        self.spawn(command, environment=environment, cwd=cwd if cwd.is_dir() else self.layout.home)

    def has_started(self, pid: int) -> bool:
        return True

    def is_whole(self) -> bool:
        """A driver cannot move to a new head."""
        return self._head is None or self._head.pid == self._head_pid
