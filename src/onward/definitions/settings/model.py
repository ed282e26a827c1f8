"""A project's settings: `onward.yaml`, and the environment variables that override it."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, model_validator

from onward.core.bucket import Bucket, validate_endpoint, validate_prefix
from onward.core.variables import names_in
from onward.definitions.fields import (
    Flag,
    Integer,
    Model,
    Nested,
    Number,
    Period,
    Text,
    between,
    blank,
    matching,
)
from onward.definitions.model_errors import validate
from onward.definitions.problems import Finding, InvalidDefinition, Problem
from onward.definitions.settings.location import (
    DEFAULT_STATE_DIR,
    SETTINGS_FILES,
    Location,
    read_overrides,
)
from onward.definitions.settings.notify import Notify
from onward.definitions.settings.pools import PoolSizes
from onward.definitions.settings.temporal import Temporal
from onward.definitions.settings.vars import Vars
from onward.definitions.yaml_files import Document, is_there, parse_documents, read_content

_HAS_PASSWORD = re.compile(r"//[^/@]*:[^/]*@|[?&]password=")


Count = Annotated[Integer, between(1, 1024)]
Seconds = Annotated[Number, between(0, 365 * 86400)]
Address = Annotated[
    Text, matching(r"https?://[^\s/?#]+/?", "give a host with no path, as in https://example.com")
]
HeartbeatUrl = Annotated[
    Text, matching(r"(https?://|\$\{)\S+", "give an address such as https://example.com/ping")
]
Endpoint = Annotated[Text, AfterValidator(validate_endpoint)]


def _long_enough(seconds: float) -> float:
    if seconds < 1:
        raise ValueError("a lease must last at least 1s")
    return seconds


class Backend(Model):
    type: Annotated[Text, matching("local|s3|gcs", "choose from local, s3, gcs")] = "local"
    bucket: Text | None = None
    prefix: Annotated[Text, AfterValidator(validate_prefix)] | None = None
    region: Annotated[Text, matching("[A-Za-z0-9_-]+", "give a name, as in eu-west-1")] | None = (
        None
    )
    endpoint: Endpoint | None = None

    @model_validator(mode="after")
    def _names_its_bucket(self) -> "Backend":
        if self.type != "local" and not re.fullmatch(r"[\w.-]+", self.bucket or "", re.ASCII):
            raise ValueError("give `bucket` the bare name of a bucket, as in my-bucket")
        return self


class Settings(Model):
    """The settings of one project. They are frozen, so read them again to see an edit."""

    state_dir: Text = DEFAULT_STATE_DIR
    database: Text | None = None
    require_existing_ledger: Flag = False
    lease_duration: Annotated[Period, AfterValidator(_long_enough)] = 30.0
    max_concurrent_steps: Count = 16
    pools: PoolSizes = Field(default_factory=dict)
    termination_grace_period_seconds: Seconds = 20
    secrets_dir: Text | None = None
    isolate_secrets: Flag = False
    resources_dir: Text = "resources"
    default_timeout: Period = 3600.0
    max_evaluate_concurrency: Count = 16
    max_sync_concurrency: Count = 8
    max_consecutive_sync_failures: Count = 3
    cooldown_initial_secs: Seconds = 30
    cooldown_max_secs: Seconds = 1800
    alert_after: Period | None = None
    backend: Nested[Backend] | None = None
    temporal: Nested[Temporal] | None = None
    notify: Nested[Notify] = Field(default_factory=blank(Notify))
    vars: Vars = Field(default_factory=dict)
    public_url: Address | None = None
    max_webhook_bytes: Annotated[Integer, between(1, 100_000_000)] = 1_000_000
    heartbeat_url: HeartbeatUrl | None = None
    retention: Period | None = None
    nagi_dir: Text | None = None
    # Nagi needs these, and Onward does not.
    lock_ttl_seconds: Integer | None = None
    lock_retry_interval_seconds: Integer | None = None
    lock_retry_max_attempts: Integer | None = None
    max_controllers: Integer | None = None

    hints: ClassVar[dict[str, str]] = {"export": "is a feature of Nagi that Onward lacks"}

    @property
    def has_bucket(self) -> bool:
        return self.backend is not None and self.backend.type != "local"

    @property
    def bucket_values(self) -> dict[str, str | None]:
        """The arguments to make a `Bucket` from, which are empty if the project has none."""
        return dict(self.backend) if self.backend and self.has_bucket else {}

    def open_bucket(self, timeout_seconds: float = Bucket.timeout_seconds) -> Bucket | None:
        values: dict[str, Any] = self.bucket_values
        return Bucket(**values, timeout_seconds=timeout_seconds) if values else None

    @property
    def credentials(self) -> list[str]:
        """The variables that hold the passwords of these settings, which no step inherits."""
        key = self.temporal.api_key_env if self.temporal else None
        urls = [channel.url for channel in self.notify.by_name().values()]
        urls += filter(None, [self.heartbeat_url])
        has_no_password = self.is_postgres and not _HAS_PASSWORD.search(self.database or "")
        return [*names_in(urls), *filter(None, [key]), *["PGPASSWORD"] * has_no_password]

    @property
    def location(self) -> Location:
        is_stated = "state_dir" in self.model_fields_set
        return Location(
            self.state_dir if is_stated else self.nagi_dir or self.state_dir, self.database
        )

    @property
    def is_postgres(self) -> bool:
        return self.location.is_postgres

    def state_folder(self, project: Path) -> Path:
        return self.location.state_folder(project)

    def ledger_file(self, project: Path) -> Path:
        return self.ledger_path(project).resolve()

    def ledger_path(self, project: Path) -> Path:
        return self.location.ledger_path(project)


def read_settings(project: Path) -> Settings:
    """Returns the very same object for as long as the file and the variables stay the same."""
    overrides = tuple(read_overrides().items())
    for name in SETTINGS_FILES:
        if is_there(path := f"{project}/{name}", name):
            return _settings_in(read_content(path, name), name, overrides)
    return _settings_in(b"", "", overrides)


@lru_cache(maxsize=16)
def _settings_in(content: bytes, file: str, overrides: tuple[tuple[str, str], ...]) -> Settings:
    documents = parse_documents(content, file)
    for extra in documents[1:]:
        raise InvalidDefinition([Problem(extra.file, extra.line, "expected one document, not two")])
    settings = _parse(documents[0]) if documents else Settings.model_construct()
    return settings.model_copy(update=dict(overrides))


def _parse(document: Document) -> Settings:
    findings: list[Finding] = []
    settings = validate(Settings, document.tree, findings)
    if (problems := document.problems(findings)) or settings is None:
        raise InvalidDefinition(problems)
    return settings
