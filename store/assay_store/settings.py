"""The service's settings, read from `ASSAY_*` environment variables."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from assay.home import data_folder
from assay.schemas.limits import Limits

URL_FORMS = {
    "database_url": (
        ("postgresql://", "postgres://", "postgresql+psycopg://"),
        "postgresql://user:password@host:port/database",
    ),
    "broker_url": (("redis://", "rediss://"), "redis://:password@host:port/0"),
}
VERIFYING = {"ssl_cert_reqs": ("required", "CERT_REQUIRED"), "ssl_check_hostname": ("true", "True")}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="ASSAY_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    home: Path = Field(default_factory=data_folder)
    """Scratch files, and the database and blobs unless they are kept elsewhere."""
    database_url: SecretStr | None = None
    """PostgreSQL. Left out, SQLite in `home`."""
    broker_url: SecretStr | None = None
    """Redis. Left out, `assay serve` runs the jobs itself."""
    blob_url: str | None = Field(None, pattern=r"^s3://")
    """`s3://bucket/prefix`, reached with the usual `AWS_*` variables. Left out, a folder in `home`."""
    retention_days: PositiveFloat | None = None
    """Finished jobs and unused uploads are deleted after this long. Left out, never."""
    job_seconds: PositiveFloat = 24 * 3600
    """The longest that a job may run."""
    job_memory_bytes: PositiveInt | None = None
    """The most memory that a job may hold. Left out, 80% of the machine's or its container's."""
    table_slots: PositiveInt = 2
    """Table jobs that one worker runs at once. A network job takes the whole device."""
    lease_seconds: PositiveFloat = 30
    """A worker that is silent for this long loses its job to another."""
    sweep_seconds: PositiveFloat = 5
    """How often workers look for jobs that no message announced, and leftovers are removed."""
    limits: Limits = Field(default_factory=Limits)

    @field_validator("home")
    @classmethod
    def _anchor(cls, home: Path) -> Path:
        """As `data_folder` reads it, and safe from a later change of the working folder."""
        return home.expanduser().absolute()

    @field_validator(*URL_FORMS)
    @classmethod
    def _check_url(cls, url: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        """Given anything else, the drivers try a default server, or quote the password in their error."""
        if url is None:
            return None
        starts, form = URL_FORMS[str(info.field_name)]
        with suppress(ValueError):
            if url.get_secret_value().startswith(starts) and urlsplit(url.get_secret_value()).port != 0:
                return url
        raise ValueError(f"It must look like {form}, with any / ? # or @ in the password percent-encoded")

    @field_validator("broker_url")
    @classmethod
    def _check_tls(cls, url: SecretStr | None) -> SecretStr | None:
        text = url.get_secret_value() if url else ""
        # kombu would take what follows for a second server, with TLS options of its own.
        if ";" in text:
            raise ValueError("It must name one server. Write a ; in the password as %3B")
        for name, value in parse_qsl(urlsplit(text).query):
            if name in VERIFYING and value not in VERIFYING[name]:
                raise ValueError(
                    f"The server's certificate is always verified, so leave out {name}. "
                    "For a private authority, add ?ssl_ca_certs=FILE"
                )
        return url
