"""Runs inside `ray start`, to set what its command line cannot."""

from typing import Any


def omit_client_server(ray_params: Any, head: bool) -> None:
    """Nothing here uses `ray://` addresses, and their server costs a process and a fixed port."""
    ray_params.ray_client_server_port = None
