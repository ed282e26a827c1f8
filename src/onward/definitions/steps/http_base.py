"""What the step types that send an HTTP request have in common."""

import json
import re
from collections.abc import Mapping
from itertools import chain
from typing import Any, ClassVar

from onward.core.attempts import Job
from onward.definitions.fields import Text
from onward.definitions.steps.action import Action
from onward.definitions.templates.render import TemplateError, as_text, render, render_escaped

_SILENCE_SECONDS = 600
_CAUSES = ("NoReply", "BadReply", *range(200, 600))
_LEADING_VALUE = re.compile(r"\A\s*\{\{.*?\}\}", re.S)
_ENCODING = re.compile(r"\|\s*urlencode\b")


class HttpAction(Action):
    url: Text

    can_fail_harmlessly: ClassVar[bool] = True

    def mistakes(self) -> Mapping[str, str]:
        found = mistakes_in_url(self.url)
        written, is_templated, _ = self.url.strip().lower().partition("{")
        if not (is_templated or written.startswith(("http://", "https://"))):
            found["url"] = "must start with http:// or https://"
        for key, value in self.templated().items():
            if key != "env" and re.search(r"\$\{?ONWARD_", repr(value)):
                found[key] = "no shell expands that; a verify has {{ idempotencyKey }}"
        for cause in self.retry.on if self.retry else ():
            if cause not in _CAUSES:
                found["retry"] = f"'on' takes HTTP statuses, NoReply and BadReply, not {cause}"
        return found

    def spends_key(self) -> bool:
        return getattr(self, "method", "POST") not in ("GET", "HEAD")

    def expand(self, field: str, value: Any, scope: Mapping[str, Any]) -> Any:
        if field == "url":  # joined in the interpreter, since only that has the values of secrets
            return url_pieces(value, scope)
        return super().expand(field, value, scope)

    def job(self, scope: Mapping[str, Any]) -> Job:
        job = super().job(scope)
        silence = None if self.timeout else _SILENCE_SECONDS
        return job._replace(arguments={**job.arguments, "silence_seconds": silence})


def mistakes_in_url(template: str) -> dict[str, str]:
    if _ENCODING.search(_LEADING_VALUE.sub("", template)):
        return {"url": "its values are already percent-encoded; remove '| urlencode'"}
    return {}


def url_pieces(template: str, scope: Mapping[str, Any]) -> list[Any]:
    """Expands a URL into pieces that alternate between written text and inserted values."""
    render(template, scope, "url")  # raises what it would for any other field
    values = []

    def set_aside(value: Any) -> str:
        values.append(json.loads(as_text([value]))[0])
        return "\0"

    written = render_escaped(template, scope, set_aside).split("\0")
    if len(written) != len(values) + 1 or any("\0" in v for v in values if isinstance(v, str)):
        raise TemplateError("url: it cannot hold a NUL, a macro, or a block that captures text")
    return [written[0], *chain.from_iterable(zip(values, written[1:], strict=True))]
