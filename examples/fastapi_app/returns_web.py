"""An agent inside your own FastAPI app: customers chat with it, and staff approve its refunds.

uvicorn returns_web:app --port 8080
curl -N localhost:8080/chat -H 'x-user: ann' --json '{"text": "Please refund ORD-1"}'
curl localhost:8080/approvals -H 'x-user: sam'
curl localhost:8080/approvals/ID -H 'x-user: sam' --json '{"decision": "approve"}'

That starts a local stack at the first request. In production, run `heptad serve returns_agent.py` apart, and give this
app HEPTAD_URL and an HEPTAD_API_KEY with the role `review`. The code stays the same.
"""

from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from returns_agent import returns

from heptad import HeptadError, Run

STAFF = {"sam"}
app = FastAPI()


def signed_in(x_user: Annotated[str, Header()]) -> str:
    """Put your app's own sign-in here: anyone can send a header."""
    return x_user


def staff(user: Annotated[str, Depends(signed_in)]) -> str:
    if user not in STAFF:
        raise HTTPException(403, "Only staff decide refunds.")
    return user


def summary(run: Run) -> dict:
    return {"id": run.id, "status": run.status, "answer": run.view.output}


@app.exception_handler(HeptadError)
def refused(_: Request, error: HeptadError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, error.http_status)


@app.post("/chat", response_class=EventSourceResponse)
async def chat(
    text: Annotated[str, Body(embed=True, pattern=r"\S")], user: Annotated[str, Depends(signed_in)]
) -> AsyncIterator[ServerSentEvent]:
    """If the customer closes the page, the run goes on."""
    async for event in returns.stream(text, user=user, conversation="returns"):
        if event["type"] == "token":
            yield ServerSentEvent(event="token", data={"offset": event["offset"], "text": event["text"]})
        elif event["type"] == "result":
            yield ServerSentEvent(event="result", data=summary(event["run"]))


@app.get("/runs/{id}")
async def outcome(id: str, user: Annotated[str, Depends(signed_in)]) -> dict:
    run = await returns.get(id)
    if run.view.user != user:  # a key reaches all of its tenant's runs
        raise HTTPException(404, "You have no such run.")
    return summary(run)


@app.get("/approvals", dependencies=[Depends(staff)])
async def approvals() -> list[dict]:
    return [{"id": each.id, "tool": each.tool, "arguments": each.arguments} for each in await returns.reviews()]


@app.post("/approvals/{id}")
async def decide(
    id: str, decision: Annotated[Literal["approve", "reject"], Body(embed=True)], user: Annotated[str, Depends(staff)]
) -> dict:
    for review in await returns.reviews():
        if review.id == id:
            return summary(await review.decide(decision, by=user))
    raise HTTPException(404, "No such approval is open.")
