"""The setting `notify`: which events go to which channels."""

import re
from typing import Annotated
from urllib.parse import quote

from pydantic import AfterValidator, Field, model_validator

from onward.core.notices import NOTIFIED, ON_REQUEST
from onward.definitions.fields import Flag, Model, Name, OneOrMore, Text, matching
from onward.errors import did_you_mean


def _notified(type: str) -> str:
    if type not in (known := NOTIFIED + ON_REQUEST):
        raise ValueError(f"'{type}' is not an event that notifies{did_you_mean(type, known)}")
    return type


class Routed(Model):
    events: Annotated[tuple[Annotated[Text, AfterValidator(_notified)], ...], OneOrMore] = NOTIFIED


class Channel(Routed):
    url: Annotated[Text, matching(r"(\w+://|\$\{)\S+", "give an Apprise URL, or ${VARIABLE}")]


class Slack(Routed):
    channel: Text


class Notify(Model):
    channels: dict[Name, Channel] = Field(default_factory=dict)
    slack: Slack | None = None
    quiet_restarts: Flag = False

    @model_validator(mode="after")
    def _one_slack(self) -> "Notify":
        if self.slack and "slack" in self.channels:
            raise ValueError("notify.slack is the channel 'slack'; give the other one another name")
        return self

    def by_name(self) -> dict[str, Channel]:
        if self.slack is None:
            return self.channels
        # Without the plus, Apprise takes a channel's id for its name.
        prefix = "+" if re.fullmatch(r"[CDG][A-Z0-9]{8,}", self.slack.channel) else ""
        url = f"slack://${{SLACK_BOT_TOKEN}}/{quote(prefix + self.slack.channel)}"
        return self.channels | {"slack": Channel(url=url, events=self.slack.events)}

    def route(self, type: str) -> list[str]:
        return [name for name, channel in self.by_name().items() if type in channel.events]
