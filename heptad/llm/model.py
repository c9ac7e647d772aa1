"""The public `Model`: which model an agent uses, where it is served, and where its key comes from."""

import difflib
import math
import os
import re
from typing import Any, Literal, NamedTuple, get_args
from urllib.parse import urlsplit

import msgspec

from heptad.core.definition import ModelSpec, Retry
from heptad.core.values import Json
from heptad.errors import DefinitionError
from heptad.llm.known_models import binds_thinking, known_window

Api = Literal["chat", "responses", "messages"]


class Provider(NamedTuple):
    base_url: str
    key_variable: str | None = None
    url_variable: str | None = None
    api: Api = "chat"


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL", "responses"),
    "anthropic": Provider("https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "messages"),
    "ollama": Provider("http://127.0.0.1:11434/v1", url_variable="OLLAMA_HOST"),
    "deepseek": Provider("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "qwen": Provider("https://dashscope.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY"),
    "gemini": Provider("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
}
EXAMPLE_URL = "http://127.0.0.1:8000/v1"
FIELDS_HEPTAD_SETS = {"model", "messages", "input", "system", "tools", "stream", "stream_options"}
CREDENTIAL_IN_QUERY = re.compile(r"(key|token|secret|password|sig|signature)=", re.IGNORECASE)


class Model:
    """A language model: `Model("openai:gpt-5")`, or `Model("qwen3", base_url="http://127.0.0.1:8000/v1")`.

    Prices are per million tokens. `params` and any other keywords, such as `temperature`, go into every request.
    """

    spec: ModelSpec
    _provider: Provider | None = None
    _api_key: str | None = None

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Api | None = None,
        window: int | None = None,
        append_only: bool | None = None,
        timeout_s: float = 120.0,
        retry: Retry = Retry(),  # noqa: B008 - frozen
        max_concurrency: int | None = None,
        requests_per_minute: float | None = None,
        input_price: float = 0.0,
        output_price: float = 0.0,
        cached_input_price: float | None = None,
        params: Json | None = None,
        **more_params: Any,
    ) -> None:
        self._provider, name = _split_name(name)
        self._api_key = api_key
        _refuse_misspelt(more_params)
        url = _choose_url(name, base_url, self._provider)
        at_provider = self._provider is not None and url == self._provider.base_url
        self.spec = _validated(
            ModelSpec(
                name=name,
                provider=_choose_api(api, self._provider, at_provider),
                base_url=url,
                params=_request_fields({} if params is None else params, more_params),
                timeout_s=timeout_s,
                retry=retry,
                max_concurrency=max_concurrency,
                requests_per_minute=requests_per_minute,
                input_price=input_price,
                output_price=output_price,
                cached_input_price=cached_input_price,
                window=known_window(name) if window is None and at_provider else window,
                append_only=binds_thinking(name) if append_only is None else append_only,
            )
        )

    def key(self) -> str | None:
        """The key to send. It is looked up on deployment, so that defining an agent needs none."""
        if self._api_key:
            return _checked_key(self._api_key, "api_key")
        if self._provider is None or (variable := self._provider.key_variable) is None:
            return None
        if key := os.environ.get(variable, "").strip():
            return _checked_key(key, variable)
        if self.spec.base_url != self._provider.base_url:
            return None  # a stand-in for the provider may well need no key
        raise DefinitionError(f"Model {self.spec.name!r} needs a key. Set {variable}, or pass api_key= to Model.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.spec.name!r}, base_url={self.spec.base_url!r})"


def _split_name(name: object) -> tuple[Provider | None, str]:
    if isinstance(name, str) and "://" not in name:
        prefix, colon, rest = name.strip().partition(":")
        provider = PROVIDERS.get(prefix) if colon else None
        if bare_name := (rest if provider else name).strip():
            return provider, bare_name
    raise DefinitionError(
        f'Model needs a name first, as in Model("openai:gpt-5") or Model("qwen3", base_url="{EXAMPLE_URL}").'
    )


def _choose_api(api: Api | None, provider: Provider | None, at_provider: bool) -> Api:
    if api is None:
        if provider is None or (provider.api == "responses" and not at_provider):
            return "chat"  # which every stand-in for OpenAI speaks
        return provider.api
    if api not in get_args(Api):
        raise DefinitionError('api must be "chat" (completions), "responses" (OpenAI) or "messages" (Anthropic).')
    return api


def _choose_url(name: str, base_url: str | None, provider: Provider | None) -> str:
    if base_url is not None:
        return _checked_url(base_url, "base_url")
    if provider is None:
        prefixes = ", ".join(f"{prefix}:" for prefix in PROVIDERS)
        raise DefinitionError(
            f'Model {name!r} does not say where it is served. Pass base_url="{EXAMPLE_URL}" for an OpenAI-compatible '
            f"server, or begin the name with one of {prefixes}"
        )
    variable = provider.url_variable
    if variable and (url := os.environ.get(variable, "").strip()):
        return _checked_url(_ollama_url(url) if variable == "OLLAMA_HOST" else url, variable)
    return provider.base_url


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST is also the address that Ollama listens on, so it may be as little as `0.0.0.0` or `:11434`."""
    host = host.rstrip("/").removesuffix("/v1")
    if "://" not in host:
        host = f"http://{host}" if re.search(r":\d+(/|$)", host) else f"http://{host}:11434"
    return re.sub(r"//(0\.0\.0\.0|\[::\])?(?=:|$)", "//127.0.0.1", host) + "/v1"


def _checked_url(url: object, setting: str) -> str:
    """No error repeats the URL, which may hold a secret."""
    try:
        parts = urlsplit(str(url).strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in parts.netloc
    except ValueError:
        usable = False
    if not usable:
        raise DefinitionError(f"{setting} is not an http:// or https:// URL with a host. Write it like {EXAMPLE_URL}")
    if "@" in parts.netloc or CREDENTIAL_IN_QUERY.search(parts.query):
        raise DefinitionError(
            f"{setting} holds credentials, which every run would store. Remove them and pass api_key= instead."
        )
    path = parts.path.rstrip("/")
    if route := re.search(r"/(chat/completions|responses|messages)$", path):
        raise DefinitionError(f"{setting} ends in {route[0]}, which Heptad adds. Shorten it, like {EXAMPLE_URL}")
    return parts._replace(path=path, fragment="").geturl()


def _checked_key(key: object, setting: str) -> str:
    if not (isinstance(key, str) and key.isascii() and key.strip().isprintable()):
        raise DefinitionError(f"{setting} must be one line of ASCII text. Copy the key again.")
    return key.strip()


def _refuse_misspelt(keywords: Json) -> None:
    for keyword in keywords:
        for meant in difflib.get_close_matches(keyword, Model.__init__.__kwdefaults__ or (), n=1, cutoff=0.75):
            raise DefinitionError(
                f"Model has no keyword {keyword!r}. Use {meant}=, or put it in params= if it is meant for the server."
            )


def _request_fields(params: object, more_params: Json) -> Json:
    if not isinstance(params, dict):
        raise DefinitionError('params must be a dict of request fields, such as {"temperature": 0}.')
    fields = params | more_params
    if taken := FIELDS_HEPTAD_SETS & fields.keys():
        raise DefinitionError(f"Heptad sets {', '.join(sorted(taken))} in each request itself. Remove it from Model.")
    if unsupported := {"extra_body", "extra_headers", "default_headers", "headers", "api_key"} & fields.keys():
        raise DefinitionError(
            f"{', '.join(sorted(unsupported))} would be stored, and sent as a field of the request's body. "
            "Put the body's fields directly in params=, and the key in api_key=."
        )
    return fields


def _validated(spec: ModelSpec) -> ModelSpec:
    try:
        spec = msgspec.convert(msgspec.to_builtins(spec, str_keys=True), ModelSpec)
    except (msgspec.ValidationError, TypeError) as error:
        raise DefinitionError(
            f"Model {spec.name!r} has a bad setting: {error}. Limits and prices are numbers, retry is a Retry, "
            "and request fields are JSON data."
        ) from None
    for setting in ("timeout_s", "max_concurrency", "requests_per_minute", "window"):
        if (value := getattr(spec, setting)) is not None and not 0 < value < math.inf:
            raise DefinitionError(
                f"{setting} of model {spec.name!r} is {value}. Give a number above 0, or leave it out."
            )
    for setting in ("input_price", "output_price", "cached_input_price"):
        if not 0 <= (value := getattr(spec, setting) or 0) < math.inf:
            raise DefinitionError(f"{setting} of model {spec.name!r} is {value}. Give the price of a million tokens.")
    return spec
