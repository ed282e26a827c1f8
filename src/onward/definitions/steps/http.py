"""`http`: one request, a download, or every page of a list."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from onward.definitions.fields import Integer, Model, OneOrMore, Text, between
from onward.definitions.problems import Location
from onward.definitions.scalars import as_typed, describe, is_null
from onward.definitions.steps.file_names import mistake_in_name
from onward.definitions.steps.http_base import HttpAction
from onward.definitions.steps.page_params import counts_pages, counts_rows
from onward.definitions.templates.date_filters import ZONE
from onward.definitions.templates.render import (
    TemplateError,
    as_expression,
    as_text,
    is_template,
    references,
    templates_in,
)

_SET_BY_ONWARD = {
    "idempotency-key": "is set from the step's 'idempotencyKey'; it can only be null, for none",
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
    by: Literal["link", "cursor", "page", "offset"]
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
        unused = "param" if self.by == "link" else "next"
        if self.by != "cursor" and getattr(self, unused):
            raise ValueError(f"'{unused}' has no use with by: {self.by}")
        return self

    def why_doubtful(self, body: Any) -> str | None:
        param = self.param or ""
        if self.by == "page" and counts_rows(param):
            return f"by: page raises '{param}' by one; if that counts rows, write by: offset"
        if self.by == "offset" and counts_pages(param):
            return f"by: offset adds the rows to '{param}'; if that counts pages, write by: page"
        variables = body.get("variables") if isinstance(body, dict) and param not in body else None
        if isinstance(variables, dict) and param in variables:
            return f"'{param}' would go into the query; write param: variables.{param}"
        return None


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
    file: Text | None = None
    files: Annotated[Parameters, Field(min_length=1)] | None = None
    succeed_if: Annotated[Text, AfterValidator(as_expression)] | None = None

    hints: ClassVar[dict[str, str]] = HttpAction.hints | {
        "body": "is called 'json' or 'form' here",
        "data": "is called 'json' or 'form' here",
        "params": "is called 'query' here",
        "upload": "is called 'file' here, or 'files' for the parts of a form",
        "multipart": "is called 'files' here, beside 'form'",
    }

    def mistakes(self) -> Mapping[str, str]:
        found = dict(super().mistakes()) | dict(self._mistakes_in_body())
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

    def _mistakes_in_body(self) -> Iterator[tuple[str, str]]:
        bodies = {"json": self.json_, "file": self.file, "form": self.form, "files": self.files}
        given = [key for key, body in bodies.items() if body is not None]
        sends_file = self.file is not None or self.files is not None
        if len(given) > 1 and given != ["form", "files"]:
            yield given[1], f"give either '{given[0]}' or '{given[1]}'"
        elif given and "method" not in self.model_fields_set:
            yield given[0], "a body needs a 'method', such as POST"
        elif sends_file and (self.paginate or self.method in ("GET", "HEAD")):
            yield given[-1], "a file is sent once, with a method such as POST or PUT"

    def _why_not(self, header: str) -> str | None:
        if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", header):
            return "is not the name of a header"
        if header.lower() == "authorization" and self.basic_auth:
            return "is already set by 'basicAuth'"
        if header.lower() in ("range", "if-range") and self.download is not None:
            return "is set by 'download'"
        if header.lower() == "content-type" and self.files:
            return "is set by 'files', with the boundary between the parts"
        if header.lower() == "idempotency-key" and self.headers[header] is None:
            return None
        return _SET_BY_ONWARD.get(header.lower())

    def templated(self) -> dict[str, Any]:
        """Leaves out `succeedIf`, which is worked out later and may hold no secret."""
        return {key: value for key, value in super().templated().items() if key != "succeedIf"}

    def body_templates(self) -> Iterator[tuple[Location, str]]:
        yield from super().body_templates()
        yield from templates_in(self.succeed_if, ("succeedIf",))

    def expand(self, field: str, value: Any, scope: Mapping[str, Any]) -> Any:
        if field == "succeed_if" and value:  # only the interpreter has the reply
            roots = {ZONE, *(used.root for used in references(value))} & scope.keys()
            values = json.loads(as_text({root: scope[root] for root in sorted(roots)}))
            return {"expression": value, "scope": values}
        expanded = super().expand(field, value, scope)
        if field == "file" and value is not None and not expanded:  # it would be sent as no body
            raise TemplateError(f"file: {value} is empty")
        return expanded

    def answer_part(self, output: Any) -> Any:
        return output.get("body")

    def warnings(self) -> Mapping[str, str]:
        found = {}
        if self.idempotent and self.method in ("POST", "PATCH"):
            found["idempotent"] = (
                f"this {self.method} may be sent twice. That is right only if it changes "
                "nothing, or if the receiver removes duplicates by their Idempotency-Key header"
            )
        if not self.idempotent and self._may_be_resent():
            found["method"] = (
                f"a proxy such as Caddy may send this {self.method} twice, since it has an "
                "Idempotency-Key and no body. Give it a body, such as json: {}, or leave the key "
                "out with headers: {Idempotency-Key: null}"
            )
        if self.paginate and (why := self.paginate.why_doubtful(self.json_)):
            found["paginate"] = why
        return found

    def _may_be_resent(self) -> bool:
        """Tells whether its key makes Go's net/http take it for safe to repeat.

        An empty chunked body would prevent that, but some servers refuse one with 411.
        """
        headers = {name.lower(): value for name, value in self.headers.items()}
        has_key = "idempotency-key" not in headers or headers.get("x-idempotency-key")
        has_fields = any(value not in (None, []) for value in (self.form or {}).values())
        has_body = self.json_ is not None or has_fields or self.file or self.files
        return bool(has_key and not has_body and self.method not in ("GET", "HEAD", "OPTIONS"))
