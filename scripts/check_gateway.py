"""Checks of `heptad serve` that take too long for the tests. Each prints its figures, and fails if it misses.

Usage: uv run scripts/check_gateway.py [first-token] [streams] [flood] [deploy] [fuzz]
"""

import argparse
import asyncio
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from itertools import pairwise
from pathlib import Path

import aiohttp
import psutil
import uvloop

from heptad import stack
from heptad.runtime.keys import new_secret
from heptad.serving import free_port
from heptad.settings import Settings

APP = Path(__file__).with_name("gateway_app.py")


class Site:
    def __init__(self, home: str, http: aiohttp.ClientSession, options: argparse.Namespace) -> None:
        self.home, self.http, self.options, self.key = home, http, options, new_secret()
        self.port, model_port = free_port("127.0.0.1", 0), free_port("127.0.0.1", 0)
        self.url, self.model_url = f"http://127.0.0.1:{self.port}", f"http://127.0.0.1:{model_port}"
        self.processes = [subprocess.Popen([sys.executable, APP, str(model_port)])]

    async def serve(self, release: str) -> None:
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("HEPTAD_", "RAY_ADDR"))}
        variables |= {"HEPTAD_HOME": self.home, "HEPTAD_API_KEY": self.key}
        variables |= {"GATEWAY_MODEL_URL": f"{self.model_url}/v1", "GATEWAY_RELEASE": release}
        command, log = [sys.executable, "-m", "heptad", "serve", APP, f"--port={self.port}"], Path(self.home, release)
        with log.open("w") as file:
            self.processes.append(
                subprocess.Popen(command, env=variables, stderr=file, cwd=self.home, preexec_fn=few_files)
            )
        while "Serving" not in log.read_text():
            assert self.processes[-1].poll() is None, log.read_text()
            await asyncio.sleep(0.1)

    async def ask(self, path: str, body: dict | None = None, key: str | None = None) -> dict:
        """With no retry."""
        method, headers = "GET" if body is None else "POST", {"authorization": f"Bearer {key or self.key}"}
        async with self.http.request(method, self.url + path, json=body, headers=headers) as reply:
            reply.raise_for_status()
            return await reply.json()

    async def run(self, input: str, key: str | None = None, wait: bool = True) -> dict:
        return await self.ask("/v1/runs", {"agent": "desk", "input": input, "wait": wait}, key)

    async def chat(self, url: str, input: str) -> AsyncIterator[str]:
        body = {"model": "desk", "messages": [{"role": "user", "content": input}], "stream": True}
        headers = {"authorization": f"Bearer {self.key}"}
        async with self.http.post(f"{url}/v1/chat/completions", json=body, headers=headers) as reply:
            async for line in reply.content:
                if line.startswith(b'data: {"error"'):
                    yield line.decode()
                elif line.startswith(b"data: {") and (
                    text := json.loads(line[6:])["choices"][0]["delta"].get("content")
                ):
                    yield text

    def gateway(self) -> psutil.Process:
        launcher = psutil.Process(stack.status(Settings(home=self.home)).launcher_pid)
        return next(each for each in launcher.children(True) if " ".join(each.cmdline()).startswith("ray::Gateway"))


def few_files() -> None:
    """The limit that most shells start with."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


def percentile_ms(seconds: list[float], share: float) -> float:
    return round(1000 * sorted(seconds)[int(share * len(seconds))], 1)


async def first_token(site: Site) -> tuple[dict, bool]:
    """From the request to the first word, through an agent and from its model directly."""
    times: dict[str, list[float]] = {site.model_url: [], site.url: []}
    for _ in range(220):
        for url, taken in times.items():
            began = time.perf_counter()
            taken.append(min([time.perf_counter() async for _ in site.chat(url, "words 2 0.01")]) - began)
    direct, through = (taken[20:] for taken in times.values())
    added = {
        f"added_p{n}_ms": round(percentile_ms(through, n / 100) - percentile_ms(direct, n / 100), 1) for n in (50, 99)
    }
    return {"direct_p50_ms": percentile_ms(direct, 0.5), **added}, added["added_p50_ms"] < 10


async def streams(site: Site, count: int = 1000, length: int = 20) -> tuple[dict, bool]:
    """Each gets a word a second."""
    gateway, spans, gaps = site.gateway(), [], []

    async def listen() -> str:
        times, texts = zip(
            *[(time.monotonic(), t) async for t in site.chat(site.url, f"words {length} 1")], strict=True
        )
        spans.append((times[0], times[-1]))
        gaps.extend(later - earlier for earlier, later in pairwise(times))
        return "whole" if "".join(texts) == "word " * length else texts[-1][-200:]

    memory, cpu = gateway.memory_info().rss, sum(gateway.cpu_times()[:2])
    endings = Counter(await asyncio.gather(*(listen() for _ in range(count))))
    together_s = min(end for _, end in spans) - max(start for start, _ in spans)
    figures = {
        "endings": endings.most_common(3),
        "all_open_for_s": round(together_s, 1),
        "gap_p99_ms": percentile_ms(gaps, 0.99),
        "gateway_kb_per_stream": (gateway.memory_info().rss - memory) // count // 1000,
        "gateway_cpu_s": round(sum(gateway.cpu_times()[:2]) - cpu, 1),
    }
    return figures, endings["whole"] == count and together_s > 0


async def flood(site: Site, count: int = 10_000) -> tuple[dict, bool]:
    """One tenant starts runs as fast as it can, while another starts 20 a second."""
    model_s = site.options.model_s
    loud, calm = [(await site.ask("/v1/keys", {"tenant": name}))["key"] for name in ("loud", "calm")]

    async def timed() -> float:
        began = time.perf_counter()
        assert (await site.run(f"wait {model_s}", calm))["status"] == "succeeded"
        return time.perf_counter() - began

    async def latencies_during(work: asyncio.Future) -> list[float]:
        probes = []
        while not work.done():
            probes.append(asyncio.create_task(timed()))
            await asyncio.sleep(0.05)
        work.result()
        return await asyncio.gather(*probes)

    async def send(turns: range) -> None:
        for _ in turns:
            await site.run(f"wait {model_s}", loud, wait=False)

    async def pour() -> None:
        await asyncio.gather(*(send(range(first, count, 200)) for first in range(200)))
        while (await site.ask("/v1/usage", key=loud))["queued_runs"]:
            await asyncio.sleep(0.1)
        await asyncio.sleep(model_s)

    quiet = percentile_ms(await latencies_during(asyncio.create_task(asyncio.sleep(5))), 0.99)
    flooded = await latencies_during(asyncio.create_task(pour()))
    figures = {"model_ms": 1000 * model_s, "quiet_p99_ms": quiet, "allowed_ms": 2 * quiet + 1000 * model_s}
    figures |= {"p50_ms": round(1000 * statistics.median(flooded)), "p99_ms": percentile_ms(flooded, 0.99)}
    return figures | {"probes": len(flooded)}, figures["p99_ms"] <= figures["allowed_ms"]


async def deploy(site: Site) -> tuple[dict, bool]:
    """Under load, a new release starts at the same port, and then the old one gets SIGTERM."""
    old, outcomes, over = site.processes[-1], Counter[str](), asyncio.Event()

    async def keep_asking(pause_s: float) -> None:
        while not over.is_set():
            try:
                run = await site.run(f"wait {pause_s}")
                outcomes[run["output"] or run["status"]] += 1
            except aiohttp.ClientError as error:
                outcomes[repr(error)] += 1

    async def keep_streaming() -> None:
        while not over.is_set():
            text = "".join([piece async for piece in site.chat(site.url, "words 10 0.2")])
            outcomes["streams" if text == "word " * 10 else "cut streams"] += 1

    load = asyncio.gather(*(keep_asking(0.02 * each) for each in range(32)), *(keep_streaming() for _ in range(8)))
    await site.serve("new")
    old.terminate()
    began = time.monotonic()
    code = await asyncio.to_thread(old.wait)
    figures = {"old_exit_code": code, "drain_s": round(time.monotonic() - began, 1)}
    await asyncio.sleep(2)
    over.set()
    await load
    return figures | outcomes, code == 0 and set(outcomes) == {"old", "new", "streams"}


async def fuzz(site: Site) -> tuple[dict, bool]:
    """Schemathesis, told the names of a real agent, runs and review so that it gets past the 404s.

    The first tenant's key goes only to routes with no body, since it may name URLs that the cluster would then call.
    """
    key = (await site.ask("/v1/keys", {"tenant": "fuzzed", "role": "admin"}))["key"]
    ended, waiting = await site.run("hello", key), await site.run("refund", key)
    document, by_key = await site.ask("/openapi.json"), {key: [], site.key: []}
    real = {"agent": ["desk"], "model": ["desk"], "id": [ended["id"], waiting["id"], waiting["reviews"][0]["id"]]}
    for name, schema in document["components"]["schemas"].items():
        for field in schema.get("properties", {}).keys() & {"agent", "model"} if name.endswith("Request") else ():
            schema["properties"][field] = {"type": "string", "enum": real[field]}
    del document["paths"]["/v1/knowledge"]["post"]  # it would download an embedding model
    for operation in (operation for methods in document["paths"].values() for operation in methods.values()):
        for parameter in operation["parameters"]:
            if parameter["name"] in real:
                parameter["schema"] = {"anyOf": [{"enum": real[parameter["name"]]}, parameter["schema"]]}
            elif parameter["name"] == "until_waiting":  # or the feed of the waiting run would never end
                parameter |= {"required": True, "schema": {"const": True}}
        privileged = operation["security"] == [{"key": ["operator"]}] or operation["operationId"] == "revoke_key"
        by_key[site.key if privileged and "requestBody" not in operation else key].append(operation["operationId"])
    Path(site.home, "openapi.json").write_text(json.dumps(document))
    codes = []
    for secret, operations in by_key.items():
        command = ["uv", "tool", "run", "schemathesis", "run", "openapi.json", "--url", site.url, "--seed", "1"]
        command += ["--header", f"Authorization: Bearer {secret}", "--max-examples", str(site.options.examples)]
        command += ["--checks", "not_a_server_error,response_schema_conformance", "--phases", "coverage,fuzzing"]
        command += [f"--include-operation-id={name}" for name in operations]
        codes.append(await asyncio.to_thread(subprocess.call, command, cwd=site.home))
    return {"routes": sum(map(len, by_key.values())), "exit_codes": codes}, not any(codes)


CHECKS = {"first-token": first_token, "streams": streams, "flood": flood, "deploy": deploy, "fuzz": fuzz}


async def check(options: argparse.Namespace, home: str) -> bool:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        site, verdicts = Site(home, http, options), []
        try:
            await site.serve("old")
            for name in options.checks or CHECKS:
                figures, passed = await CHECKS[name](site)
                print(json.dumps({"check": name, "passed": passed, **figures}), flush=True)
                verdicts.append(passed)
        finally:
            await http.close()
            for process in reversed(site.processes):
                process.terminate()
                process.wait()
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*")
    parser.add_argument("--model-s", type=float, default=0.5, help="how long a model call takes in the flood")
    parser.add_argument("--examples", type=int, default=100, help="for each route, in the fuzzing")
    options = parser.parse_args()
    if unknown := set(options.checks) - CHECKS.keys():
        parser.error(f"there is no check {unknown.pop()}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as home:
        sys.exit(not uvloop.run(check(options, home)))


if __name__ == "__main__":
    main()
