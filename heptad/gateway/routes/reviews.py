"""The review inbox."""

from typing import Annotated

from msgspec import Meta

from heptad.core.events import Review
from heptad.gateway.routing import MAX_PAGE, Call, PageSize, Query, Route
from heptad.runtime.operations import Decided, Page
from heptad.runtime.requests import Decision


class ReviewsQuery(Query, frozen=True):
    limit: PageSize = MAX_PAGE
    offset: Annotated[int, Meta(ge=0, le=10_000_000)] = 0


async def list_reviews(call: Call, query: ReviewsQuery) -> Page[Review]:
    """The open reviews, oldest first."""
    return await call.caller.reviews(query.limit, query.offset)


async def get_review(call: Call, _: None) -> Review:
    """An open review."""
    return await call.caller.review(call.path["id"])


async def decide_review(call: Call, decision: Decision) -> Decided:
    """Decide a review. The first decision is the only one."""
    return await call.caller.decide(call.path["id"], decision)


ROUTES = [
    Route("GET", "/v1/reviews", "review", list_reviews, ReviewsQuery, Page[Review]),
    Route("GET", "/v1/reviews/{id}", "review", get_review, None, Review),
    Route("POST", "/v1/reviews/{id}", "review", decide_review, Decision, Decided),
]
