"""`event`: waits, with no process, for data that is sent to its execution."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

from onward.definitions.fields import Text
from onward.definitions.problems import Finding
from onward.definitions.steps.base import Step
from onward.definitions.steps.control import Control, Park, Parking, StartContext
from onward.definitions.templates.render import is_template, render
from onward.errors import Refused

_TAGS = re.compile(r"\{[{%#].*[}%#]\}", re.S)


def validate_event_name(name: object) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[^\s\0](?:[^\0\n]{0,198}[^\s\0])?", name)):
        raise Refused(f"{name!r:.80} cannot name an event; use one line of up to 200 characters")
    return name


class Event(Step, Control):
    name: Text

    parking: ClassVar[Parking] = Parking.FOR_EVENT

    def templated(self) -> dict[str, Any]:
        return {"name": self.name}

    def own_findings(self) -> Iterator[Finding]:
        if self.retry:
            yield Finding(("retry",), "retry can never apply to an event; remove it")
        try:
            if not is_template(self.name):
                validate_event_name(self.name)
        except Refused as error:
            yield Finding(("name",), f"name: {error}")

    def may_take(self, name: str) -> bool:
        """Tells whether the step's `name` could expand to this one."""
        return bool(re.fullmatch(".*".join(map(re.escape, _TAGS.split(self.name))), name))

    def start(self, start: StartContext) -> Park:
        name = validate_event_name(render(self.name, start.scope, "name", is_text=True))
        return Park(start.deadline, event=name)
