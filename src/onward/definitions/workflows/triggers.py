"""What starts a workflow when no person does."""

import zlib
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field, field_validator, model_validator

from onward.definitions.fields import AS_TYPED, Model, Name, OneOrMore, Period, Text, Variable
from onward.definitions.scalars import to_stored
from onward.definitions.times import Cron, Zone

Ended = Literal["COMPLETED", "FAILED", "CANCELLED"]
Scheme = Literal["github", "gitlab", "stripe", "slack", "standard", "basic"]


class Followed(NamedTuple):
    """What templates see, as `trigger.execution`, of the execution that a workflow starts after."""

    id: str
    workflow: str
    status: str
    inputs: Any
    outputs: Any


class Webhook(Model):
    secret_env: Variable
    scheme: Annotated[Scheme, AS_TYPED] = "github"

    hints: ClassVar[dict[str, str]] = {
        "secret": "does not belong in a file; name the variable that holds it in 'secretEnv'"
    }

    @property
    def has_event_ids(self) -> bool:
        """Whether an id names an event, whose body may differ when it is sent again."""
        return self.scheme in ("stripe", "slack", "standard")


class Trigger(Model):
    schedule: Cron | None = None
    timezone: Zone = "UTC"
    catch_up: Annotated[Literal["none", "latest", "all"], AS_TYPED] = "none"
    overlap: Annotated[Literal["skip", "queue", "allow"], AS_TYPED] | None = None
    expect_by: Period | None = None
    webhook: Webhook | None = None
    asset: Text | None = None
    after: Name | None = None
    status: Annotated[tuple[Ended, ...], OneOrMore, Field(min_length=1)] = ("COMPLETED",)
    with_: dict[str, Any] = Field(default_factory=dict)

    hints: ClassVar[dict[str, str]] = {
        "cron": "is called 'schedule' here",
        "inputs": "is called 'with' here",
    }

    @field_validator("after", mode="before")
    @classmethod
    def _follows_one(cls, after: Any) -> Any:
        if isinstance(after, list):
            raise ValueError(
                "names one workflow; to wait for several, call them as sub_workflow steps"
            )
        return after

    @model_validator(mode="after")
    def _is_of_one_type(self) -> "Trigger":
        if sum(map(bool, (self.schedule, self.webhook, self.asset, self.after))) != 1:
            raise ValueError(
                "each has exactly one of schedule: CRON, webhook: {secretEnv: VAR}, asset: NAME "
                "and after: WORKFLOW"
            )
        if "status" in self.model_fields_set and not self.after:
            raise ValueError("only a trigger with 'after' has a 'status'")
        if not self.schedule:
            if self.model_fields_set & {"timezone", "catch_up", "expect_by"}:
                raise ValueError("only a schedule has 'timezone', 'catchUp' and 'expectBy'")
            if self.overlap == "skip":
                raise ValueError("only a schedule may skip; this one may have overlap: queue")
        return self

    def in_zone(self, zone: str) -> "Trigger":
        """Returns it with that zone, unless it names its own."""
        return (
            self
            if "timezone" in self.model_fields_set
            else self.model_copy(update={"timezone": zone})
        )

    @property
    def type(self) -> str:
        return next(key for key in ("schedule", "webhook", "asset", "after") if getattr(self, key))

    @property
    def variant(self) -> str:
        """Tells it from another schedule of its workflow that has the same tick."""
        return f"{zlib.crc32(to_stored(self.with_, sort_keys=True).encode()):08x}"

    @property
    def on_overlap(self) -> str:
        return self.overlap or ("skip" if self.schedule else "allow")
