"""Where Heptad's servers are and how its runtime behaves: the environment first, then `heptad.yaml`."""

import os
from pathlib import Path, PurePath
from typing import Any

from pydantic import AliasChoices, Field, PositiveFloat, PositiveInt, ValidationError, field_validator
from pydantic_settings import BaseSettings, InitSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from heptad.errors import DefinitionError

_FILE = Path("heptad.yaml")
_Text: Any = str | None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HEPTAD_",
        env_ignore_empty=True,
        allow_inf_nan=False,
        frozen=True,
        populate_by_name=True,
    )

    home: Path = Path(".heptad")
    # One URL, or several with commas between them: each server is one partition.
    redis_url: str | None = Field(default=None, repr=False)
    postgres_url: str | None = Field(default=None, repr=False)
    postgres_replica_url: str | None = Field(default=None, repr=False)
    ray_address: str | None = Field(default=None, validation_alias=AliasChoices("ray_address", "RAY_ADDRESS"))
    ray_dashboard_url: str | None = None  # where a browser finds that cluster's dashboard, for the console's links
    api_key: str | None = Field(default=None, repr=False)
    url: str | None = None  # of a remote Heptad, to use over HTTP
    app: str | None = None
    blob_url: str | None = Field(default=None, repr=False)
    allow_lossy_redis: bool = False
    otlp_url: str | None = Field(default=None, validation_alias=AliasChoices("otlp_url", "OTEL_EXPORTER_OTLP_ENDPOINT"))
    otlp_headers: str = Field(
        default="", repr=False, validation_alias=AliasChoices("otlp_headers", "OTEL_EXPORTER_OTLP_HEADERS")
    )

    lease_s: PositiveFloat = 3.0
    idle_s: PositiveFloat = 300.0
    drain_s: PositiveFloat = 30.0
    max_queued_runs: PositiveInt = 100_000
    service_replicas: PositiveInt = 1  # of the memory, router and terminator actors
    debug: bool = False

    @property
    def blobs(self) -> str:
        url = self.blob_url or str(self.home / "blobs")
        return url if "://" in url else str(Path(url).expanduser().resolve())

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return ((Path.home() if is_shipped(Path.cwd()) else Path()) / home.expanduser()).resolve()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, InitSettingsSource(settings_cls, _written())


def is_shipped(path: PurePath) -> bool:
    """Whether it is in Ray's copy of a job's folder, where nothing lasts."""
    return "working_dir_files" in path.parts


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        fault = error.errors()[0]
    name = str(fault["loc"][0])
    if os.environ.get(variable := f"HEPTAD_{name.upper()}") or name not in _written():
        raise DefinitionError(f"Mend the variable {variable}. {fault['msg']}.")
    from heptad.yaml_files import document

    unknown = f"There is no such setting. They are: {', '.join(Settings.model_fields)}"
    cause = unknown if fault["type"] == "extra_forbidden" else fault["msg"]
    raise document(_FILE).find(f".{name}").mistake(f"{name}: {cause}.")


def _written() -> dict[str, str]:
    """As text, like variables, so that both are read by the same rules."""
    if not _FILE.exists():
        return {}
    from heptad.yaml_files import document

    if not isinstance((root := document(_FILE)).value, dict):
        raise root.mistake("settings are `name: value` lines.")
    return {name: text for name, node in root.value.items() if (text := node.read(_Text))}
