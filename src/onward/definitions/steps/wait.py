"""`wait`: for a duration or until a time, with no process."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from onward.definitions.durations import parse_duration
from onward.definitions.fields import Text
from onward.definitions.problems import Finding
from onward.definitions.steps.base import Step
from onward.definitions.steps.control import (
    Control,
    Park,
    Parking,
    StartContext,
)
from onward.definitions.templates.render import is_template, render
from onward.definitions.times import in_zone, parse_time
from onward.errors import Refused


class Wait(Step, Control):
    duration: Text | None = None
    until: Text | None = None

    parking: ClassVar[Parking] = Parking.FOR_TIME
    uses_zone = True
    hints: ClassVar[dict[str, str]] = Step.hints | {"for": "is called 'duration' here"}

    def templated(self) -> dict[str, Any]:
        return {"duration": self.duration, "until": self.until}

    def own_findings(self) -> Iterator[Finding]:
        if self.retry:
            yield Finding(("retry",), "retry can never apply to a wait; remove it")
        if (self.duration is None) == (self.until is None):
            yield Finding((), "a wait has either a 'duration' or an 'until'")
        elif not is_template(self.duration or self.until):
            try:
                self._end({}, 0, "UTC")
            except Refused as error:
                yield Finding(("until" if self.until else "duration",), str(error))

    def start(self, start: StartContext) -> Park:
        end = self._end(start.scope, start.now, start.zone)
        if start.deadline is not None and end > start.deadline:
            raise Refused(f"it would end at {in_zone(end, start.zone)}, which is past its timeout")
        return Park(end)

    def _end(self, scope: Mapping[str, Any], now: float, zone: str) -> float:
        field = "duration" if self.until is None else "until"
        text = render(getattr(self, field), scope, field, is_text=True) or ""
        try:
            return now + parse_duration(text) if self.until is None else parse_time(text, zone)
        except (ValueError, Refused) as error:
            raise Refused(f"{field}: {error}") from None
