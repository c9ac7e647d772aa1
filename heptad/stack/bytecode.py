"""Ray is a dozen Python processes. If each must compile its imports anew, it takes twice as long to start."""

import importlib.util
import os
from pathlib import Path

from heptad.stack.layout import user_cache


def with_bytecode_cache(environment: dict[str, str]) -> dict[str, str]:
    """Where Ray is installed without bytecode and none may be written beside it, keep it in the user's cache."""
    ray = importlib.util.find_spec("ray")
    if not (ray and ray.origin and ray.cached) or Path(ray.cached).exists():
        return environment
    if not environment.get("PYTHONDONTWRITEBYTECODE") and os.access(Path(ray.origin).parent, os.W_OK):
        return environment
    return environment | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(user_cache() / "bytecode")}
