"""`http`: one request, a download, or every page of a list."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator

from onward.definitions.fields import Integer, Model, OneOrMore, Text, between
from onward.definitions.scalars import as_typed, describe, is_null
from onward.definitions.steps.file_names import mistake_in_name
from onward.definitions.steps.http_base import HttpAction
from onward.definitions.templates.render import is_template

_SET_BY_ONWARD = {
    "idempotency-key": "is set from the step's 'idempotencyKey'",
    "content-length": "is worked out from the body",
    "transfer-encoding": "is worked out from the body",
}


def _parameter(value: Any) -> Any:
    values = value if isinstance(value, list) else [value]
    if any(isinstance(each, dict | list) for each in values):
        raise ValueError(f"expected text, or a list of texts, not {describe(value)}")
    if isinstance(value, list):
        return [as_typed(each) for each in value]
    return None if is_null(value) else as_typed(value)


def _upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


Parameters = dict[str, Annotated[object, BeforeValidator(_parameter)]]
Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


class BasicAuth(Model):
    user: Text
    password: Text = ""


class Paginate(Model):
    by: Literal["link", "cursor", "page"]
    rows: Text | None = None
    next: Text | None = None
    param: Text | None = None
    max_pages: Annotated[Integer, between(1, 10**6)] = 10_000

    @model_validator(mode="after")
    def _fits_its_kind(self) -> "Paginate":
        if self.by == "cursor" and not self.next:
            raise ValueError("'next' must say where a reply has its cursor, such as meta.cursor")
        if self.by != "link" and not self.param:
            raise ValueError(f"'param' must name the parameter that takes the {self.by}")
        if unused := {"link": self.param and "param", "page": self.next and "next"}.get(self.by):
            raise ValueError(f"'{unused}' has no use with by: {self.by}")
        return self


class Http(HttpAction):
    function = "onward.actions.http:run"

    method: Annotated[Method, BeforeValidator(_upper)] = "GET"
    query: Parameters = Field(default_factory=dict)
    headers: Parameters = Field(default_factory=dict)
    json_: Any = None
    form: Parameters | None = None
    basic_auth: BasicAuth | None = None
    expect: Annotated[tuple[Annotated[Integer, between(200, 599)], ...], OneOrMore] = ()
    paginate: Paginate | None = None
    download: Text | None = None

    hints: ClassVar[dict[str, str]] = HttpAction.hints | {
        "body": "is called 'json' or 'form' here",
        "data": "is called 'json' or 'form' here",
        "params": "is called 'query' here",
    }

    def mistakes(self) -> Mapping[str, str]:
        found = dict(super().mistakes())
        if self.json_ is not None and self.form is not None:
            found["form"] = "give either 'json' or 'form'"
        elif "method" not in self.model_fields_set and (self.json_, self.form) != (None, None):
            found["json" if self.form is None else "form"] = "a body needs a 'method', such as POST"
        is_named = self.download is not None and not is_template(self.download)
        if is_named and (why := mistake_in_name(self.download or "")):
            found["download"] = why
        if self.paginate and self.download is not None:
            found["download"] = "give either 'paginate' or 'download'"
        if self.method == "HEAD" and (self.paginate or self.download is not None):
            found["method"] = "the reply to HEAD has no body to keep"
        for name in self.headers:
            if why := self._why_not(name):
                found["headers"] = f"'{name}' {why}"
        return found

    def _why_not(self, header: str) -> str | None:
        if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", header):
            return "is not the name of a header"
        if header.lower() == "authorization" and self.basic_auth:
            return "is already set by 'basicAuth'"
        if header.lower() in ("range", "if-range") and self.download is not None:
            return "is set by 'download'"
        return _SET_BY_ONWARD.get(header.lower())

    def answer_part(self, output: Any) -> Any:
        return output.get("body")

    def warnings(self) -> Mapping[str, str]:
        if not (self.idempotent and self.method in ("POST", "PATCH")):
            return {}
        return {
            "idempotent": f"this {self.method} may be sent twice. That is right only if it changes "
            "nothing, or if the receiver removes duplicates by their Idempotency-Key header"
        }
