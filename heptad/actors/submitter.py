"""The supervisor's part in jobs: submit those that Redis lists and Ray does not know, and notice those that died."""

import asyncio
import logging
import shlex
import sys
import time
from functools import cached_property
from typing import Any

import ray

from heptad.actors.base import Site
from heptad.store.jobs import Ending, end_job
from heptad.store.store import Store

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 1.0
_AT_REST_S = 10.0  # a new job is also announced
_PATIENCE_S = 300


class Submitter:
    def __init__(self, site: Site, store: Store) -> None:
        self._site, self._store = site, store
        self._asked = asyncio.Event()
        self._refused_at: dict[str, float] = {}

    async def serve(self) -> None:
        partition = self._store.partitions[0]
        partition.channels.listen("deployed", lambda _: self._asked.set())
        while True:
            self._asked.clear()
            for job in (jobs := await partition.call({"op": "keys", "table": "jobs"}, None)):
                if fault := await self._look_after(job):
                    await end_job(self._store, job, Ending(error=fault))
            timer = asyncio.get_running_loop().call_later(_LOOK_EVERY_S if jobs else _AT_REST_S, self._asked.set)
            await self._asked.wait()
            timer.cancel()

    async def _look_after(self, job: str) -> str | None:
        try:
            fault = await asyncio.to_thread(self._tend, job)
        except (RuntimeError, OSError, ValueError) as error:
            log.warning("Job %s waits for Ray's job server: %s", job, error)
            if time.monotonic() - self._refused_at.setdefault(job, time.monotonic()) < _PATIENCE_S:
                return None
            fault = f"Ray's job server did not take job {job}. Start the head with its dashboard on. {error}"
        self._refused_at.pop(job, None)
        return fault

    @cached_property
    def _client(self) -> Any:
        from ray.job_submission import JobSubmissionClient

        return JobSubmissionClient(ray.get_runtime_context().gcs_address)  # this machine may have other clusters

    def _tend(self, job: str) -> str | None:
        """Why the job will never report, if it will not."""
        try:
            known = self._client.get_job_info(job)
        except RuntimeError as error:
            if "404" not in str(error):
                raise
            command = [sys.executable, "-P", "-m", "heptad.pipelines.jobs", self._site.namespace, job]
            self._client.submit_job(entrypoint=shlex.join(command), submission_id=job)
            return None
        return f"Job {job} ended as {known.status}: {known.message}" if known.status.is_terminal() else None
