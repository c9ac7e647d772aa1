"""What clients and the launcher say to each other: one JSON object a line, over a Unix socket.

request                                                   reply
{"do": "hold", settings, ray, pin, environment, cwd}      any number of {progress}, then {endpoints} or {error}
{"do": "release"}, on a hold's own connection             the connection closes, after the stop if this causes one
{"do": "status"}                                          {endpoints, pinned, launcher_pid, services}
{"do": "down"}                                            the connection closes after the stop

A launcher that is stopping answers nothing. Its connections close when it exits.
"""

import json
from dataclasses import dataclass, field
from typing import Any, Self

Message = dict[str, Any]


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


def decode(line: bytes) -> Message:
    """Empty if the peer went away before it finished the line."""
    message: Message = json.loads(line) if line.endswith(b"\n") else {}
    return message


@dataclass(frozen=True)
class Endpoints:
    redis_urls: tuple[str, ...] = field(repr=False)  # URLs may hold passwords
    postgres_url: str = field(repr=False)
    ray_address: str | None
    dashboard_url: str | None

    @classmethod
    def from_message(cls, message: Message) -> Self:
        redis_urls = tuple(message["redis_urls"])
        return cls(redis_urls, message["postgres_url"], message["ray_address"], message["dashboard_url"])


@dataclass(frozen=True)
class ServiceStatus:
    name: str
    pid: int | None  # None unless the service is up and ready
    restarts: int


@dataclass(frozen=True)
class StackStatus:
    endpoints: Endpoints
    pinned: bool
    launcher_pid: int
    services: tuple[ServiceStatus, ...]

    @classmethod
    def from_message(cls, message: Message) -> Self:
        services = tuple(ServiceStatus(**service) for service in message["services"])
        return cls(Endpoints.from_message(message["endpoints"]), message["pinned"], message["launcher_pid"], services)
