"""`notify`: one message, through Apprise."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field

from onward.core.attempts import Job
from onward.definitions.fields import OneOrMore
from onward.definitions.steps.action import Action
from onward.definitions.steps.http_base import mistakes_in_url, url_pieces


class Notify(Action):
    channel: str | None = None
    url: str | None = None
    title: str | None = None
    body: str
    attach: Annotated[list[str], OneOrMore] = Field(default_factory=list)

    function = "onward.actions.notify:run"
    can_fail_harmlessly = True
    hints: ClassVar[dict[str, str]] = Action.hints | {
        "message": "is called 'body' here",
        "subject": "is called 'title' here",
    }

    def mistakes(self) -> Mapping[str, str]:
        if (self.channel is None) == (self.url is None):
            return {"channel": "give either 'channel', from the settings, or an Apprise 'url'"}
        return mistakes_in_url(self.url or "")

    def warnings(self) -> Mapping[str, str]:
        if not self.idempotent:
            return {}
        return {
            "idempotent": "after a crash this message may be sent twice. That is right only if the "
            "receiver removes duplicates by a key in the message, or a second one does no harm"
        }

    def expand(self, field: str, value: Any, scope: Mapping[str, Any]) -> Any:
        if field == "url" and value is not None:
            return url_pieces(value, scope)
        return super().expand(field, value, scope)

    def job(self, scope: Mapping[str, Any]) -> Job:
        """Returns the job, which may see the variables in channels' URLs if it names a channel.

        Other steps are kept from those.
        """
        return super().job(scope)._replace(is_trusted=self.channel is not None)
