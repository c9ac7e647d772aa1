"""The table of routes. Each module here is one topic, and lists its rows as `ROUTES`."""

import pkgutil
from importlib import import_module

from heptad.gateway.routing import Route


def every_route() -> list[Route]:
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return [route for module in modules for route in module.ROUTES]
