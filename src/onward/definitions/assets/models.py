"""The models of the files in `resources/`. The format is Nagi's, with some additions."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from onward.definitions.fields import (
    AS_TYPED,
    Duration,
    Environment,
    Flag,
    Model,
    Name,
    Period,
    Text,
    matching,
)
from onward.definitions.settings.temporal import Queue
from onward.definitions.times import Cron

LACKED = "is a feature of Nagi that Onward lacks"
_IDENTITY = {"identity": LACKED}


ResourceName = Annotated[
    Text, matching(r"\w[\w.-]{0,199}", "use up to 200 letters, digits, '_', '-' and '.'")
]
Argv = Annotated[tuple[Text, ...], Field(min_length=1)]


class Metadata(Model):
    name: ResourceName
    labels: dict[str, Text] = Field(default_factory=dict)
    annotations: dict[str, Text] = Field(default_factory=dict)


class Resource(Model):
    api_version: Annotated[Literal["nagi.io/v1alpha1"], AS_TYPED] | None = None
    kind: Annotated[Literal["Asset", "Conditions", "Sync", "Connection", "Origin"], AS_TYPED]
    metadata: Metadata
    spec: Any = None


class Condition(Model):
    type: Text
    name: Text | None = None
    interval: Period | None = None
    check_at: Cron | None = None
    timeout: Period | None = None
    evaluate_cache_ttl: Duration | None = None

    hints: ClassVar[dict[str, str]] = _IDENTITY


class CommandCondition(Condition):
    run: Argv
    env: Environment = Field(default_factory=dict)


class SqlCondition(Condition):
    query: Text


class FreshnessCondition(Condition):
    max_age: Period
    column: Text | None = None
    table: Text | None = None
    path: Text | None = None


class StageSpec(Model):
    type: Annotated[Literal["Command"], AS_TYPED] = "Command"
    args: Argv
    env: Environment = Field(default_factory=dict)
    timeout: Period | None = None

    hints: ClassVar[dict[str, str]] = _IDENTITY

    @model_validator(mode="before")
    @classmethod
    def _is_not_bare(cls, data: Any) -> Any:
        if isinstance(data, list | str):
            raise ValueError("a stage is written as {args: [program, argument, ...]}")
        return data


class CommandSync(Model):
    pre: StageSpec | None = None
    run: StageSpec
    post: StageSpec | None = None
    queue: Queue | None = None
    pool: Name | None = None
    timeout: Period | None = None

    hints: ClassVar[dict[str, str]] = _IDENTITY


class WorkflowSync(Model):
    workflow: Text
    pool: Name | None = None
    with_: dict[str, Any] = Field(default_factory=dict)

    hints: ClassVar[dict[str, str]] = {"queue": "belongs on the steps of that workflow"}


class OnDrift(Model):
    conditions: Any
    sync: Any = None
    with_: dict[str, Text] = Field(default_factory=dict)
    merge_position: Annotated[Literal["beforeOrigin", "afterOrigin"], AS_TYPED] = "beforeOrigin"


class Version(Model):
    query: Text | None = None
    run: Argv | None = None
    env: Environment = Field(default_factory=dict)
    interval: Period | None = None
    timeout: Period | None = None


class AssetSpec(Model):
    connection: Text | None = None
    upstreams: tuple[Text, ...] = ()
    auto_sync: Flag = True
    on_drift: tuple[OnDrift, ...] = ()
    version: Version | None = None
    model_name: Text | None = None
    evaluate_cache_ttl: Duration | None = None
    alert_after: Period | None = None

    hints: ClassVar[dict[str, str]] = {"tags": "has given way to metadata.labels"}


class FileConnection(Model):
    type: Text
    path: Text

    hints: ClassVar[dict[str, str]] = _IDENTITY


class PostgresConnection(Model):
    type: Text
    url: Text


class DbtConnection(Model):
    type: Text
    profile: Text
    profiles_dir: Text | None = None
    target: Text | None = None

    hints: ClassVar[dict[str, str]] = _IDENTITY | {"dbtCloud": LACKED}


class DefaultSync(Model):
    sync: Text
    with_: dict[str, Text] = Field(default_factory=dict)


class OriginSpec(Model):
    type: Annotated[Literal["DBT"], AS_TYPED]
    connection: Text
    project_dir: Text
    auto_sync: Flag = True
    env: Environment = Field(default_factory=dict)
    default_sync: DefaultSync | None = None


CONDITION_TYPES: dict[str, type[Condition]] = {
    "Command": CommandCondition,
    "SQL": SqlCondition,
    "Freshness": FreshnessCondition,
}
CONNECTION_TYPES: dict[str, type[Model]] = {
    "duckdb": FileConnection,
    "sqlite": FileConnection,
    "postgres": PostgresConnection,
    "dbt": DbtConnection,
}
