"""The central configuration from Python. Each function blocks until it is done."""

import os

from heptad.core.config import Config
from heptad.core.values import Json
from heptad.runtime import policies
from heptad.runtime.handler_trial import Trial
from heptad.runtime.policies import Applied, Version, read_policies
from heptad.runtime.requests import from_python
from heptad.session import local_user, shared

Source = str | os.PathLike[str] | Json  # a YAML file, or what one would hold


def check(source: Source) -> Trial | None:
    """Raises DefinitionError for a mistake. New handlers are tried on the archive, and nothing is changed."""
    config = _read(source)
    return shared().call(policies.check_policies(shared().store, config))


def apply(source: Source, force: bool = False) -> Applied:
    """Replaces the policies, for runs that begin from now on. Raises Conflict if new handlers fail their trial."""
    config = _read(source)
    return shared().call(policies.apply_policies(shared().store, config, local_user(), force))


def show(version: int | None = None) -> Json:
    return shared().call(policies.shown_policies(shared().store, version))


def history(limit: int = 20) -> list[Version]:
    return shared().call(policies.policy_history(shared().store, limit))


def rollback(version: int | None = None) -> Applied:
    return shared().call(policies.roll_back(shared().store, local_user(), version))


def _read(source: Source) -> Config:
    return from_python(Config, **source) if isinstance(source, dict) else read_policies(source)
