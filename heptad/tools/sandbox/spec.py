"""What a sandboxed tool is allowed."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from heptad.errors import DefinitionError
from heptad.tools.resources import Factory, Secret

SANDBOXES_AT_ONCE = 8  # each is a process, so the usual 256 could take 32 GB
MIN_MEMORY_MB = 32


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """Nothing is granted unless it is named here. The time limit is the tool's `timeout_s`."""

    cpu: float = 0.2  # cores
    memory_mb: int = 128
    network: bool = False
    read: Sequence[str | os.PathLike[str]] = ()
    write: Sequence[str | os.PathLike[str]] = ()
    env: Sequence[str] = ()  # names of the executor's variables
    image: str | None = None  # instead of all the above: the tool's executor runs in this container

    def __post_init__(self) -> None:
        if not (isinstance(self.cpu, int | float) and self.cpu > 0):
            raise DefinitionError(f"a sandbox's cpu is a number of cores above 0, not {self.cpu!r}")
        if not (isinstance(self.memory_mb, int) and self.memory_mb >= MIN_MEMORY_MB):
            raise DefinitionError(f"a sandbox's memory_mb must be {MIN_MEMORY_MB} or more, to hold Python itself")
        if not isinstance(self.network, bool):
            raise DefinitionError("a sandbox's network is True or False: it cannot be granted host by host")
        for name in ("read", "write", "env"):
            if isinstance(given := getattr(self, name), str | os.PathLike):
                raise DefinitionError(f"a sandbox's {name} is a list, as in {name}=[{str(given)!r}]")
            # Paths are fixed now, since the executor's working folder is another.
            fixed = given if name == "env" else (os.path.normpath(Path(path).expanduser().absolute()) for path in given)
            object.__setattr__(self, name, tuple(fixed))
        if self.image and vars(self) != vars(Sandbox()) | {"image": self.image}:
            raise DefinitionError("a container's limits and grants are the cluster's to set: give image= alone")

    def is_entered(self) -> bool:
        """Whether this process is already inside it. Ray starts images with Podman, which leaves this file."""
        return self.image is not None and Path("/run/.containerenv").exists()


def checked_sandbox(given: object, resources: Mapping[str, Factory]) -> Sandbox | None:
    if given is None or given is False:
        return None
    sandbox = Sandbox() if given is True else given
    if not isinstance(sandbox, Sandbox):
        raise DefinitionError(f"sandbox= takes True or a Sandbox(...), not {given!r}")
    if not sandbox.image and (live := [name for name, factory in resources.items() if not isinstance(factory, Secret)]):
        raise DefinitionError(f"resource {live[0]!r} cannot enter a sandbox, only secrets can: open it in the function")
    return sandbox
