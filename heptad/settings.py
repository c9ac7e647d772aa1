"""Where Heptad's servers are and how its runtime behaves: the environment first, then `heptad.yaml`."""

from pathlib import Path

import yaml
from pydantic import AliasChoices, Field, PositiveFloat, PositiveInt, ValidationError, field_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, YamlConfigSettingsSource

from heptad.errors import DefinitionError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HEPTAD_",
        env_ignore_empty=True,
        yaml_file="heptad.yaml",
        yaml_file_encoding="utf-8-sig",
        frozen=True,
        populate_by_name=True,
    )

    home: Path = Path(".heptad")
    # One URL, or several with commas between them: each server is one partition.
    redis_url: str | None = Field(default=None, repr=False)
    postgres_url: str | None = Field(default=None, repr=False)
    postgres_replica_url: str | None = Field(default=None, repr=False)
    ray_address: str | None = Field(default=None, validation_alias=AliasChoices("ray_address", "RAY_ADDRESS"))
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

    @property
    def blobs(self) -> str:
        url = self.blob_url or str(self.home / "blobs")
        return url if "://" in url else str(Path(url).expanduser().resolve())

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().resolve()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, YamlConfigSettingsSource(settings_cls)


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        known = ", ".join(Settings.model_fields)
        raise DefinitionError(
            f"Mend heptad.yaml or the HEPTAD_* variables ({faults}). Settings are: {known}."
        ) from None
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise DefinitionError(f"heptad.yaml must hold `name: value` lines of YAML: {error}") from None
