import pytest

from heptad.llm.model import PROVIDERS


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    names = [name for provider in PROVIDERS.values() for name in provider[1:3] if name]
    for name in [*names, "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"]:
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
