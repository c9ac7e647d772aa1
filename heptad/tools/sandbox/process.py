"""One call in one sandbox. What comes back is only ever read as JSON."""

import asyncio
import contextlib
import os
import shutil
import sys
from asyncio.subprocess import PIPE, Process
from typing import Any

import msgspec

from heptad.core.values import Failure
from heptad.tools.failures import Failed, bad_result, describe, refusal
from heptad.tools.function import AnyTool
from heptad.tools.redact import safe_message
from heptad.tools.sandbox.limits import Limiter
from heptad.tools.sandbox.spec import Sandbox

MAX_REPLY_BYTES = 32 << 20
MAX_OUTPUT_BYTES = 8_000


class _Reply(msgspec.Struct):
    value: Any = None
    failure: Failure | None = None
    out_of_memory: bool = False


async def run_sandboxed(tool: AnyTool, sandbox: Sandbox, keywords: dict[str, Any], hidden: list[str]) -> Any:
    """What the function returns. It raises Failed, and leaves no process behind however it ends."""
    run = _Run(sandbox)
    try:
        async with asyncio.timeout(tool.contract.timeout_s):
            await run.start(tool, keywords)
            return await run.result()
    except TimeoutError:
        message = f"it was killed after its {tool.contract.timeout_s:g} s"
        raise Failed(Failure("transient", "timeout", message, unapplied=not run.began)) from None
    finally:
        await run.stop()
        if output := run.output.decode(errors="replace").strip():
            print(f"Sandbox of {tool.name}:\n{safe_message(output, hidden, MAX_OUTPUT_BYTES)}", file=sys.stderr)


class _Run:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.began = False
        self.output = b""  # the end of what it printed
        self._process: Process | None = None
        self._limiter: Limiter | None = None
        self._tasks: list[asyncio.Task[Any]] = []

    async def start(self, tool: AnyTool, keywords: dict[str, Any]) -> None:
        """Everything up to the first line of the tool's own code. A failure here has changed nothing."""
        from heptad.tools.sandbox.command import command, environment, parcel

        if self.sandbox.image:
            raise _unavailable(f"its executor is not running in {self.sandbox.image}. Install Podman on the nodes.")
        if not (bwrap := shutil.which("bwrap")):
            raise _unavailable("bubblewrap is missing. It needs Linux; install it with `apt install bubblewrap`.")
        try:
            call = parcel(tool.function, keywords)
        except Exception as error:
            raise _unavailable(f"{describe(error)}. Make such objects inside the function, not above it.") from None

        info, info_for_bwrap = os.pipe()
        try:
            try:
                self._process = await asyncio.create_subprocess_exec(
                    *command(bwrap, self.sandbox, info_for_bwrap),
                    env=environment(self.sandbox),
                    stdin=PIPE,
                    stdout=PIPE,
                    stderr=PIPE,
                    pass_fds=[info_for_bwrap],
                    limit=MAX_REPLY_BYTES,
                )
            finally:
                os.close(info_for_bwrap)
            await self._load(self._process, call)
            self._limiter = Limiter(msgspec.json.decode(os.read(info, 4096))["child-pid"], self.sandbox)
            self._limiter.check()
        except OSError as error:
            raise _unavailable(f"{describe(error)}. It needs Linux 5.1 or later, with /proc readable.") from None
        finally:
            os.close(info)

    async def _load(self, process: Process, call: bytes) -> None:
        assert process.stdin and process.stdout and process.stderr
        listening = asyncio.create_task(self._listen(process.stderr))
        self._tasks.append(listening)
        with contextlib.suppress(ConnectionError, RuntimeError):  # it has gone already, and its output says why
            process.stdin.write(call)
        if await process.stdout.readline() == b"ready\n":
            return
        await listening
        reason = self.output.decode(errors="replace").strip().rpartition("\n")[2]
        if reason.startswith("bwrap:"):
            cure = "Check that granted paths exist, and that this user may make user namespaces."
        else:
            cure = "Check that memory_mb holds what the function imports, and that all of it is installed."
        raise _unavailable(f"{reason or 'it ended at once'}. {cure}")

    async def result(self) -> Any:
        assert self._process and self._process.stdin and self._process.stdout and self._limiter
        self.began = True
        self._process.stdin.write(b"go\n")
        reading = asyncio.create_task(self._process.stdout.readline())
        enforcing = asyncio.create_task(self._limiter.enforce())
        self._tasks += [reading, enforcing]
        await asyncio.wait([reading, enforcing], return_when=asyncio.FIRST_COMPLETED)
        if not reading.done():
            raise _killed(*enforcing.result())
        try:
            line = reading.result()
            reply = msgspec.json.decode(line, type=_Reply) if line else None
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise Failed(bad_result(f"is unreadable or larger than {MAX_REPLY_BYTES >> 20} MB")) from None
        if reply is None:
            raise _killed("crashed", "its process ended without a result")
        if reply.out_of_memory:
            raise _killed("out_of_memory", f"it asked for more than its {self.sandbox.memory_mb} MB")
        if reply.failure:
            raise Failed(reply.failure)
        return reply.value

    async def stop(self) -> None:
        if self._process is None:
            return
        for task in self._tasks[1:]:
            task.cancel()
        if self._limiter:
            self._limiter.kill()  # bubblewrap then exits by itself, once they are all gone
        else:
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()
        assert self._process.stdin and self._process.stdout
        self._process.stdin.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._process.stdout.read()  # a pipe that is left full never closes
        await self._process.wait()

    async def _listen(self, stream: asyncio.StreamReader) -> None:
        is_in_dropped_line = False
        while chunk := await stream.read(65_536):
            if is_in_dropped_line:
                _, line_end, chunk = chunk.partition(b"\n")
                is_in_dropped_line = not line_end
            self.output += chunk
            if len(self.output) > MAX_OUTPUT_BYTES:  # whole lines go, since half a secret would not be masked
                _, line_end, self.output = self.output[-MAX_OUTPUT_BYTES:].partition(b"\n")
                is_in_dropped_line = not line_end


def _unavailable(reason: str) -> Failed:
    return Failed(refusal("no_sandbox", f"the tool was not run, because its sandbox cannot be had: {reason}"))


def _killed(code: str, what: str) -> Failed:
    return Failed(Failure("fault", code, f"the sandbox stopped the tool: {what}", ended=True))
