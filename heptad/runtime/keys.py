"""API keys. Redis has the copy that requests are checked against, and PostgreSQL the one that outlasts Redis."""

import asyncio
import secrets
from contextlib import suppress
from typing import Literal, get_args

import msgspec
from blake3 import blake3

from heptad.core.tenancy import TenantName
from heptad.errors import NotFound, Unavailable
from heptad.runtime.process import now_ms
from heptad.runtime.requests import Label
from heptad.store import codec
from heptad.store.store import Store

Role = Literal["run", "review", "admin"]  # each may do all that those before it may
ROLES: tuple[Role, ...] = get_args(Role)
_ID_CHARS = 12


class KeyRequest(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    role: Role = "run"
    name: Label | None = None
    tenant: TenantName | None = None


class Key(msgspec.Struct, frozen=True, kw_only=True):
    id: str  # the beginning of its hash
    tenant: str
    role: Role
    name: str
    created_at: float
    revoked_at: float | None = None


class NewKey(Key, frozen=True, kw_only=True):
    key: str  # shown this once


def new_secret() -> str:
    return f"hk_{secrets.token_urlsafe(32)}"


def hash_key(key: bytes) -> str:
    return blake3(key).hexdigest()


async def find_key(store: Store, hashed: str) -> Key | None:
    key = await store.get("keys", hashed, Key)
    return key if key and key.revoked_at is None else None


async def create_key(store: Store, tenant: str, role: Role, name: str | None) -> NewKey:
    secret = new_secret()
    hashed = hash_key(secret.encode())
    key = Key(id=hashed[:_ID_CHARS], tenant=tenant, role=role, name=name or "", created_at=now_ms() / 1000)
    await _archive(store, hashed, key)
    await _mirror(store, hashed, key)
    return NewKey(**msgspec.structs.asdict(key), key=secret)


async def list_keys(store: Store, tenant: str | None) -> list[Key]:
    """Oldest first, and of every tenant if none is named."""
    keys = (key for key in (await _every_key(store)).values() if tenant in (None, key.tenant))
    return sorted(keys, key=lambda key: key.created_at)


async def revoke_key(store: Store, tenant: str | None, id: str) -> Key:
    """It works while PostgreSQL is down, and `reconcile_keys` then tells PostgreSQL later."""
    for hashed, key in (await _every_key(store)).items():
        if key.id == id and tenant in (None, key.tenant):
            revoked = msgspec.structs.replace(key, revoked_at=key.revoked_at or now_ms() / 1000)
            await _mirror(store, hashed, revoked)
            with suppress(Unavailable):
                await _archive(store, hashed, revoked)
            return revoked
    raise NotFound("There is no key with that id. `heptad keys list` gives the ids.")


async def reconcile_keys(store: Store) -> None:
    """Gives each copy what only the other has. A revocation is never undone."""
    sql = (
        "SELECT hash, tenant, role, name, date_part('epoch', created_at), date_part('epoch', revoked_at)"
        " FROM heptad.api_keys"
    )
    archived = {
        hashed: Key(id=hashed[:_ID_CHARS], tenant=tenant, role=role, name=name, created_at=made, revoked_at=revoked)
        for hashed, tenant, role, name, made, revoked in await store.archive.query(sql)
    }
    mirrored = await _mirrored(store)
    for source, copy, save in ((archived, mirrored, _mirror), (mirrored, archived, _archive)):
        news = [
            each for each, key in source.items() if each not in copy or (key.revoked_at and not copy[each].revoked_at)
        ]
        await asyncio.gather(*(save(store, hashed, source[hashed]) for hashed in news))


async def _every_key(store: Store) -> dict[str, Key]:
    if keys := await _mirrored(store):
        return keys
    with suppress(Unavailable):
        await reconcile_keys(store)  # this Redis may be new
    return await _mirrored(store)


async def _mirrored(store: Store) -> dict[str, Key]:
    flat = await store.partitions[0].call({"op": "list_keys"})
    return {hashed: msgspec.json.decode(text, type=Key) for hashed, text in zip(flat[::2], flat[1::2], strict=True)}


async def _mirror(store: Store, hashed: str, key: Key) -> None:
    op = {"op": "save_key", "hash": hashed, "key": codec.encode(key), "revoked": key.revoked_at is not None}
    await store.partitions[0].call(op)


async def _archive(store: Store, hashed: str, key: Key) -> None:
    sql = (
        "INSERT INTO heptad.api_keys VALUES (%s, %s, %s, %s, to_timestamp(%s), to_timestamp(%s::float8))"
        " ON CONFLICT (hash) DO UPDATE SET revoked_at = coalesce(api_keys.revoked_at, excluded.revoked_at)"
    )
    await store.archive.query(sql, [hashed, key.tenant, key.role, key.name, key.created_at, key.revoked_at])
