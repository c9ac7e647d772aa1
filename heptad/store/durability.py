"""Whether a Redis server keeps every write that it has acknowledged."""

from redis.exceptions import ResponseError

from heptad.errors import StackError
from heptad.store.partition import Partition

_SAFE = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}


async def check_durable(partition: Partition) -> None:
    await partition.call({"op": "keys", "table": "layout"})  # says so plainly if Redis cannot be reached
    try:
        actual = await partition.redis.config_get(*_SAFE)
        faults = [f"{name} is {actual[name]}" for name, safe in _SAFE.items() if actual[name] != safe]
    except (ResponseError, KeyError):
        faults = ["it does not allow CONFIG GET, so its settings are unknown"]
    if faults:
        wanted = ", ".join(f"{name} {value}" for name, value in _SAFE.items())
        raise StackError(
            f"Redis server {partition.number + 1} could lose accepted runs and repeat writes: "
            f"{'; '.join(faults)}. Set {wanted}; or accept the risk with HEPTAD_ALLOW_LOSSY_REDIS=true."
        )
