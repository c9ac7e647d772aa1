import subprocess
import sys

import pytest
from model_calls import LOCAL, SECRET

from heptad.core.definition import ModelSpec
from heptad.errors import DefinitionError
from heptad.llm.model import Model


def test_defining_a_model_does_not_load_the_http_client():
    subprocess.run(
        [sys.executable, "-c", "import sys, heptad.llm.model; sys.exit('aiohttp' in sys.modules)"], check=True
    )


def test_defaults_are_those_of_the_spec():
    assert Model("qwen3:8b", base_url=LOCAL + "/").spec == ModelSpec(name="qwen3:8b", base_url=LOCAL)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":9000", "http://127.0.0.1:9000/v1"),
        ("[::1]", "http://[::1]:11434/v1"),
        ("https://gpu.example/", "https://gpu.example/v1"),
    ],
)
def test_ollama_host(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    model = Model("ollama:qwen3:8b")
    assert (model.spec.name, model.spec.base_url, model.key()) == ("qwen3:8b", url, None)


def test_the_key_is_found_late_and_only_for_a_named_provider(monkeypatch):
    model = Model("openai:gpt-5")
    with pytest.raises(DefinitionError, match="OPENAI_API_KEY"):
        model.key()
    monkeypatch.setenv("OPENAI_BASE_URL", LOCAL)
    stand_in = Model("openai:gpt-5")
    assert (stand_in.spec.base_url, stand_in.key()) == (LOCAL, None)
    monkeypatch.setenv("OPENAI_API_KEY", SECRET + "\n")
    assert model.key() == stand_in.key() == SECRET
    assert Model("gpt-5", base_url=LOCAL).key() is None


def test_the_key_is_never_shown():
    model = Model("deepseek:deepseek-chat", api_key=SECRET)
    assert model.key() == SECRET
    assert SECRET not in f"{model!r} {model.spec!r}"
    with pytest.raises(DefinitionError, match="one line") as raised:
        Model("m", base_url=LOCAL, api_key=f"{SECRET}\nmore").key()
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"base_url": None}, "openai:"),
        ({"name": "openai:"}, "needs a name"),
        ({"name": LOCAL}, "needs a name"),
        ({"base_url": "localhost:8000"}, "http://"),
        ({"base_url": "http://localhost:port"}, "http://"),
        ({"base_url": LOCAL + "/chat/completions/"}, "Shorten"),
        ({"base_url": f"http://me:{SECRET}@localhost/v1"}, "api_key="),
        ({"base_url": f"{LOCAL}?api-key={SECRET}"}, "api_key="),
        ({"timeout": 5}, "timeout_s="),
        ({"timeout_s": 0}, "above 0"),
        ({"max_concurrency": 1.5}, "max_concurrency"),
        ({"input_price": -1}, "million"),
        ({"retry": 3}, "Retry"),
        ({"window": 0}, "above 0"),
        ({"api": "claude"}, "messages"),
        ({"cached_input_price": -1}, "million"),
        ({"stream": True}, "itself"),
        ({"extra_headers": {"key": SECRET}}, "api_key="),
        ({"seed": object()}, "JSON"),
    ],
)
def test_bad_definitions_name_the_cure(settings, cure):
    with pytest.raises(DefinitionError, match=cure) as raised:
        Model(**{"name": "m", "base_url": LOCAL, **settings})
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("openai:gpt-4o-2024-08-06", {}, ("responses", 128_000, False)),
        ("openai:gpt-4o", {"api": "chat", "window": 9000}, ("chat", 9000, False)),
        ("openai:gpt-4o", {"base_url": LOCAL}, ("chat", None, False)),
        ("anthropic:claude-haiku-4-5-20251001", {}, ("messages", 200_000, False)),
        ("anthropic:claude-fable-5", {}, ("messages", None, False)),
        ("anthropic:claude-opus-5-20260801", {}, ("messages", None, False)),
        ("anthropic:claude-fable-5-1", {"base_url": LOCAL}, ("messages", None, True)),
        ("anthropic:claude-opus-5-6", {"append_only": False}, ("messages", None, False)),
    ],
)
def test_what_follows_from_a_name(name, settings, expected):
    spec = Model(name, **settings).spec
    assert (spec.provider, spec.window, spec.append_only) == expected
