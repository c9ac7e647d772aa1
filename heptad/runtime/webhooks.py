"""Telling people's systems that a review has opened: at least once, signed as Standard Webhooks describes."""

import asyncio
import base64
import hashlib
import hmac
import logging
import time
from contextlib import suppress

import aiohttp
import msgspec

from heptad.core.config import Webhook
from heptad.core.events import Review
from heptad.core.redaction import Redactor
from heptad.core.view import redacted_review
from heptad.errors import Unavailable
from heptad.runtime.configuration import current_config
from heptad.store.partition import Partition
from heptad.store.store import Store

log = logging.getLogger(__name__)

_TIMEOUT_S = 5
_BATCH = 64
_PAUSE_S = 0.5


def signature(secret: str, message_id: str, timestamp: str, body: bytes) -> str:
    key = base64.b64decode(secret.removeprefix("whsec_")) if secret.startswith("whsec_") else secret.encode()
    mac = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, hashlib.sha256)
    return f"v1,{base64.b64encode(mac).decode()}"


async def announce_reviews(store: Store) -> None:
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_TIMEOUT_S), trust_env=True) as session:
        while True:
            busy = False
            for partition in store.partitions:
                with suppress(Unavailable):
                    due = await partition.call({"op": "take_outbox", "most": _BATCH, "retry_ms": 1000})
                    if due:
                        _, config = await current_config(store)
                        hooks, redactor = config.webhooks, Redactor(config.redaction)
                        await asyncio.gather(*(_announce(session, partition, hooks, redactor, *each) for each in due))
                    busy |= len(due) == _BATCH
            await asyncio.sleep(0 if busy else _PAUSE_S)


async def _announce(
    session: aiohttp.ClientSession,
    partition: Partition,
    webhooks: tuple[Webhook, ...],
    redactor: Redactor,
    key: str,
    review: str,
) -> None:
    tenant, _, review_id = key.partition(":")
    shown = redacted_review(msgspec.json.decode(review, type=Review), redactor)
    body = msgspec.json.encode({"type": "review.opened", "tenant": tenant, "review": shown})
    sent = await asyncio.gather(
        *(post_signed(session, hook, review_id, body) for hook in webhooks if hook.tenant == tenant)
    )
    if all(sent):
        await partition.call({"op": "delivered", "id": key})


async def post_signed(session: aiohttp.ClientSession, hook: Webhook, message_id: str, body: bytes) -> bool:
    timestamp = str(int(time.time()))
    try:
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": signature(hook.secret, message_id, timestamp, body),
        }
        async with session.post(hook.url, data=body, headers=headers, allow_redirects=False) as response:
            if response.status < 300:
                return True
            problem = f"status {response.status}"
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        problem = type(error).__name__  # its text would quote the URL, which may be a secret
    log.warning("The webhook for %s failed (%s)", message_id, problem)
    return False
