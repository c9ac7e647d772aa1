"""The part of the central configuration that people write: checking, showing, applying and rolling it back."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

import msgspec

from heptad.core.conditions import AFTER_CALL, vet
from heptad.core.config import Config, ToolPolicy, Webhook, overridden
from heptad.core.definition import Limits
from heptad.core.memory_policy import Memory
from heptad.core.preview import MASK
from heptad.core.values import Failure, Json, Record
from heptad.errors import Conflict, DefinitionError, NotFound
from heptad.runtime.configuration import current_config, publish_config
from heptad.runtime.handler_trial import Trial, try_handlers
from heptad.runtime.webhooks import signature
from heptad.store.store import Store
from heptad.yaml_files import Node, document, documents

_RULES: dict[str, Record] = {"limits": Limits(), "tools": ToolPolicy(), "memory": Memory()}
_FACTS = dict.fromkeys(AFTER_CALL) | {"error": {"properties": dict.fromkeys(Failure.__struct_fields__)}}
_HIDDEN = re.compile(r"\(hidden: version (\d{1,9}), webhook (\d{1,9})\)")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_DOCUMENT = "SELECT version, created_at, author, config FROM heptad.configs"


class Applied(msgspec.Struct, frozen=True):
    version: int
    changed: list[str]  # the sections
    trial: Trial | None = None


class Version(msgspec.Struct, frozen=True):
    version: int
    created_at: float
    author: str
    changed: list[str]


def read_policies(path: str | os.PathLike[str]) -> Config:
    """Every mistake has its file and line. `${NAME}` in a webhook is a variable of the environment."""
    root = document(path)
    if not documents(path):  # as a failed `show > FILE` leaves it
        raise root.mistake("the file is empty. To remove every policy, write {} in it.")
    if isinstance(root.value, dict):
        for section, entries in root.value.items():
            for entry in entries.value if isinstance(entries.value, list) else ():
                _prepare(section, entry)
    config = root.read(Config)
    with root.located():
        vet_policies(config)
    return config


def vet_policies(config: Config) -> None:
    for section in Config.MANAGED:
        if getattr(config, section):
            raise DefinitionError(f"{section} is set by commands and by the runtime. Leave it out - at `$.{section}`")
    for section, base in _RULES.items():
        for index, rule in enumerate(getattr(config, section)):
            with _at(f"{section}[{index}].set"):
                overridden(base, [rule.set])
    for index, handler in enumerate(config.handlers):
        with _at(f"handlers[{index}].when"):
            vet(handler.when, _FACTS)
        if any(earlier.name == handler.name for earlier in config.handlers[:index]):
            raise DefinitionError(f"two handlers are named {handler.name} - at `$.handlers[{index}].name`")
    for index, guard in enumerate(config.guards):
        with _at(f"guards[{index}].pattern"):
            if guard.finds([""]):
                raise DefinitionError(f"the pattern of guard {guard.name} matches empty text, and so any input")
    for index, webhook in enumerate(config.webhooks):
        with _at(f"webhooks[{index}].url"):
            if not urlsplit(webhook.url).hostname:
                raise DefinitionError("the URL has no host")
        with _at(f"webhooks[{index}].secret", "a secret that begins with whsec_ goes on in Base64"):
            signature(webhook.secret, "", "", b"")


async def shown_policies(store: Store, version: int | None = None) -> Json:
    """`{version, policies}`. Webhooks are hidden in such a way that what is shown can be edited and applied."""
    number, config = await current_config(store) if version is None else (version, await _version(store, version))
    hidden = (
        Webhook(url=_origin(hook.url), secret=f"(hidden: version {number}, webhook {index + 1})", tenant=hook.tenant)
        for index, hook in enumerate(config.webhooks)
    )
    shown = msgspec.structs.replace(_written(config), webhooks=tuple(hidden))
    return {"version": number, "policies": msgspec.json.decode(msgspec.json.encode(shown))}


async def check_policies(store: Store, config: Config) -> Trial | None:
    """Changes nothing. There is a trial only when the handlers are not those in service."""
    vet_policies(config)
    _, current = await current_config(store)
    if config.handlers == current.handlers:
        return None
    return await try_handlers(store, current.handlers, config.handlers, config.monitoring.handler_accuracy)


async def unmatched_names(store: Store, config: Config) -> list[str]:
    """Warnings of rules that would do nothing, which may be misspelt or may be for what is yet to be deployed."""
    names = {*await store.partitions[0].call({"op": "keys", "table": "definitions"})}
    names.update(name for (name,) in await store.archive.query("SELECT id FROM heptad.definitions"))
    unmatched = {
        (kind, pattern)
        for rule in (*config.limits, *config.tools, *config.handlers, *config.memory, *config.guards)
        for kind in ("agent", "tool")
        if (pattern := getattr(rule, kind, "*")) != "*"
    }
    while unmatched and names:
        definition = await store.definition(names.pop())
        known = {"agent": [definition.name], "tool": [contract.name for contract in definition.contracts]}
        unmatched = {(kind, p) for kind, p in unmatched if not any(fnmatchcase(name, p) for name in known[kind])}
    return [f"No {kind} that has been deployed here matches {pattern!r}." for kind, pattern in sorted(unmatched)]


async def apply_policies(store: Store, config: Config, author: str, force: bool = False) -> Applied:
    """With `force`, handlers that fail their trial are applied all the same."""
    trial = await check_policies(store, config)
    if trial and not (trial.passed or force):
        raise Conflict(f"{trial}\nNothing was applied. Mend the handlers, or apply them all the same with force.")
    webhooks = tuple([await _revealed(store, hook) for hook in config.webhooks])
    author += " (forced)" if trial and not trial.passed else ""
    return await _publish(store, msgspec.structs.replace(config, webhooks=webhooks), author, trial)


async def roll_back(store: Store, author: str, version: int | None = None) -> Applied:
    """To that version, or else to the policies before the present ones. It makes a new version, with no trial."""
    number, current = await current_config(store)
    if version is None:
        version = number
        while version >= 0 and _written(await _version(store, version)) == _written(current):
            version -= 1
        if version < 0:
            raise Conflict("No policies were ever applied, so there is nothing to roll back.")
    return await _publish(store, await _version(store, version), f"{author} (back to {version})")


async def policy_history(store: Store, most: int = 20) -> list[Version]:
    """Newest first."""
    rows = await store.archive.query(f"{_DOCUMENT} ORDER BY version DESC LIMIT %s", [most + 1])
    configs = [*(msgspec.json.decode(row[3], type=Config) for row in rows), Config()]
    return [
        Version(version, created_at.timestamp(), author, _changed(configs[index + 1], configs[index]))
        for index, (version, created_at, author, _) in enumerate(rows[:most])
    ]


async def _publish(store: Store, config: Config, author: str, trial: Trial | None = None) -> Applied:
    _, before = await current_config(store)
    return Applied(await publish_config(store, config, author), _changed(_written(before), _written(config)), trial)


async def _version(store: Store, version: int) -> Config:
    if not 0 <= version <= (await current_config(store))[0]:
        raise NotFound(f"There is no version {version}. `heptad config history` lists them, and 0 is the empty one.")
    return await store.config(version)


async def _revealed(store: Store, hook: Webhook) -> Webhook:
    url, secret = hook.url, hook.secret
    if found := _HIDDEN.fullmatch(secret):
        for earlier in (await _version(store, int(found[1]))).webhooks[int(found[2]) - 1 : int(found[2])]:
            url, secret = earlier.url if url == _origin(earlier.url) else url, earlier.secret
    if url.endswith(f"/{MASK}") or _HIDDEN.fullmatch(secret):
        raise DefinitionError(f"The webhook to {_origin(url)} is still hidden. Give its whole URL and its secret.")
    return msgspec.structs.replace(hook, url=url, secret=secret)


def _origin(url: str) -> str:
    """The rest of a webhook's URL is often a secret too."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/{MASK}"


def _written(config: Config) -> Config:
    return msgspec.structs.replace(config, **{section: getattr(Config(), section) for section in Config.MANAGED})


def _changed(before: Config, after: Config) -> list[str]:
    return [section for section in Config.__struct_fields__ if getattr(before, section) != getattr(after, section)]


def _prepare(section: str, entry: Node) -> None:
    fields = entry.value if isinstance(entry.value, dict) else {}
    if section in _RULES and "set" in fields:
        fields["set"].read(type(_RULES[section]))  # names the line of a misspelt field, and the nearest right one
    for node in fields.values() if section == "webhooks" else ():
        if isinstance(node.value, str):
            for name in _VARIABLE.findall(node.value):
                if not os.environ.get(name):
                    raise node.mistake(f"the environment has no {name}. Set it where this file is applied.")
            node.value = _VARIABLE.sub(lambda found: os.environ[found[1]], node.value)


@contextmanager
def _at(path: str, cure: str = "") -> Iterator[None]:
    try:
        yield
    except (DefinitionError, ValueError, msgspec.ValidationError) as error:
        cause, _, inner = str(error).partition(" - at `$")
        raise DefinitionError(f"{cure or cause.rstrip('.')} - at `$.{path}{inner or '`'}") from None
