"""The versions of a tenant's router and termination model. `/v1/models` is taken by the chat-completions API."""

from typing import Annotated, get_args

import msgspec
from msgspec import Meta
from starlette.responses import HTMLResponse

from heptad.core.learned_policy import EVERY_AGENT, Kind
from heptad.errors import NotFound
from heptad.gateway.routing import Call, Route
from heptad.models.evaluation import as_html
from heptad.models.registry import evaluation_of
from heptad.runtime.learned_models import ModelVersion, list_versions, promote, roll_back
from heptad.runtime.operations import Items
from heptad.runtime.requests import Label

_NO_SCRIPTS = {"content-security-policy": "default-src 'none'; style-src 'unsafe-inline'"}


class ModelPromotion(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: Annotated[int, Meta(ge=1, lt=10**9)]


class ModelRollback(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    agent: Label = EVERY_AGENT


class ModelAfterRollback(msgspec.Struct, frozen=True):
    in_service: int | None


async def list_learned_models(call: Call, _: None) -> Items[ModelVersion]:
    """Every version, newest first."""
    return Items(await list_versions(call.store, call.tenant))


async def get_model_report(call: Call, _: None) -> HTMLResponse:
    """A version's training report."""
    version = call.path["version"]
    if not (version.isdecimal() and len(version) < 10):
        raise NotFound("A model's version is a number.")
    evaluation = await evaluation_of(call.store, call.tenant, _kind(call), int(version))
    return HTMLResponse(as_html(evaluation), headers=_NO_SCRIPTS)


async def promote_model(call: Call, request: ModelPromotion) -> ModelVersion:
    """Put a version into service. It is refused with 409 unless it beat the one that is."""
    return await promote(call.store, call.tenant, _kind(call), request.version, call.caller.name)


async def roll_back_model(call: Call, request: ModelRollback) -> ModelAfterRollback:
    """Undo the last promotion."""
    return ModelAfterRollback(await roll_back(call.store, call.tenant, _kind(call), request.agent, call.caller.name))


def _kind(call: Call) -> Kind:
    kinds: tuple[Kind, ...] = get_args(Kind)
    for kind in kinds:
        if kind == call.path["kind"]:
            return kind
    raise NotFound(f"The kinds of model are {' and '.join(kinds)}.")


ROUTES = [
    Route("GET", "/v1/learned-models", "admin", list_learned_models, None, Items[ModelVersion]),
    Route("GET", "/v1/learned-models/{kind}/{version}/report", "admin", get_model_report, None, None, ("text/html",)),
    Route("POST", "/v1/learned-models/{kind}/promote", "admin", promote_model, ModelPromotion, ModelVersion),
    Route("POST", "/v1/learned-models/{kind}/rollback", "admin", roll_back_model, ModelRollback, ModelAfterRollback),
]
