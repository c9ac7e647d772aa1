"""Facts, documents, imported histories and erasure."""

from typing import Any

from heptad.errors import Forbidden
from heptad.gateway.routing import Call, Route
from heptad.memory.reports import NO_EMBEDDINGS
from heptad.runtime.memory_operations import OPERATIONS, Ingestion, Operation, PassageSearch, Work


def _route(work: Work, operation: Operation) -> Route:
    async def handler(call: Call, request: Any) -> object:
        chooses = isinstance(request, Ingestion) and (request.embeddings_url or request.embeddings)
        if chooses and chooses != NO_EMBEDDINGS and call.reach:  # the cluster would fetch it, or send it a key
            raise Forbidden("Only an admin of the first tenant may name an embedding model or URL. Leave both out.")
        if isinstance(request, PassageSearch) and request.reranker and call.reach:
            raise Forbidden(
                "Only an admin of the first tenant may name a reranker. Give `rerank=true` for the default."
            )
        return await work(call.served.runs, call.tenant, request)

    handler.__name__, handler.__doc__ = work.__name__, work.__doc__
    return Route(operation.method, operation.path, operation.role, handler, operation.request, operation.reply)


ROUTES = [_route(work, operation) for work, operation in OPERATIONS.items()]
