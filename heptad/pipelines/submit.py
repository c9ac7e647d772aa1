"""Running one of Heptad's commands as a job on a Ray cluster, which is sent the user's folder."""

import logging
import shlex
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from heptad.core.values import Json
from heptad.errors import StackError

_NEVER_SENT = [".heptad", ".venv", "venv", ".git", ".env", ".env.*", "__pycache__"]


class RayJob:
    def __init__(self, address: str, python: str, command: Sequence[str], runtime_env: Json) -> None:
        self.id, self._address = f"heptad-{command[0]}-{uuid.uuid4().hex[:12]}", address
        logging.disable(logging.INFO)  # several of Ray's loggers set their own level
        with self._talking():
            self._client = JobSubmissionClient(address)
            self._client.submit_job(
                entrypoint=shlex.join([python, "-P", "-m", "heptad", *command]),
                submission_id=self.id,
                runtime_env=runtime_env | {"excludes": [*_NEVER_SENT, *runtime_env.get("excludes", ())]},
            )

    async def follow(self, show: Callable[[str], object]) -> int:
        """Returns the command's exit code."""
        with self._talking():
            async for text in self._client.tail_job_logs(self.id):
                show(text)
            info = self._client.get_job_info(self.id)
        if info.status == JobStatus.SUCCEEDED:
            return 0
        if info.status == JobStatus.FAILED and (info.driver_exit_code or 0) > 0:
            return int(info.driver_exit_code or 1)
        raise StackError(f"Job {self.id} is {info.status}. {info.message or ''}".strip())

    def stop(self) -> None:
        with self._talking():
            self._client.stop_job(self.id)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError:
            raise StackError(
                f"Ray at {self._address} refused the token. Set RAY_AUTH_MODE=token and its RAY_AUTH_TOKEN."
            ) from None
        except OSError as error:
            raise StackError(
                f"Ray's job server cannot be reached: {error}. Give its dashboard, as in --address http://HOST:8265."
            ) from None
        except (RuntimeError, ValueError, TypeError) as error:
            raise StackError(f"Ray did not take the job: {error}") from None
