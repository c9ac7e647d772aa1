"""The local stack: Redis, PostgreSQL and a Ray head, started and watched by a launcher process outside Ray."""

from heptad.stack.client import Stack, attach, down, ray_environment, status
from heptad.stack.protocol import Endpoints, ServiceStatus, StackStatus

__all__ = ["Endpoints", "ServiceStatus", "Stack", "StackStatus", "attach", "down", "ray_environment", "status"]
