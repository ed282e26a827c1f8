"""Who is asking, and whether they may."""

import hashlib
import hmac
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from onward.definitions.problems import InvalidDefinition
from onward.definitions.workflows.catalog import is_file_name
from onward.engine import submission
from onward.engine.services import Services
from onward.engine.workspace import Workspace
from onward.errors import Forbidden, LedgerUnavailable, OnwardError
from onward.ledger.accounts import Account
from onward.project.accounts import Access, has_role
from onward.project.project import Project
from onward.rules.triggers import TriggerInfo
from onward.web.health import Health
from onward.web.throttle import Throttle

_MAX_UNREAD = 100


class AppState(NamedTuple):
    """What all requests share."""

    workspace: Workspace
    health: Health
    throttle: Throttle
    stopped: threading.Event

    @property
    def cookie(self) -> str:
        """Browsers share cookies between ports, so each project has its own name."""
        return f"onward-{hashlib.sha256(bytes(self.workspace.folder)).hexdigest()[:8]}"


class Frame(NamedTuple):
    """What surrounds every page."""

    project: str
    name: str
    may_operate: bool
    is_admin: bool
    unread: int
    csrf: str


@dataclass(frozen=True)
class Caller:
    workspace: Workspace
    services: Services
    account: Account
    session: str  # empty if it came with a token

    @property
    def project(self) -> Project:
        return Project(self.workspace, actor=self.account.name)

    @property
    def access(self) -> Access:
        return Access(self.services, self.account.name)

    @property
    def csrf(self) -> str:
        return hmac.new(self.session.encode(), b"csrf", "sha256").hexdigest()

    @property
    def frame(self) -> Frame:
        account = self.account
        unread = self.services.ledger.notifications.count_after(account.inbox_read, _MAX_UNREAD)
        roles = has_role(account, "operator"), has_role(account, "admin")
        return Frame(self.workspace.folder.name, account.name, *roles, unread, self.csrf)

    def start(
        self,
        name: str,
        inputs: Mapping[str, Any],
        cause: TriggerInfo,
        id: str | None,
        at: str | None,
    ) -> tuple[str, bool]:
        """Only a workflow of the project, by name. Returns its id, and whether it is new."""
        if id is not None:
            submission.check_id(id)
        services = self.services
        sent = cause.delivery and services.ledger.executions.with_delivery(name, cause.delivery)
        known = None if is_file_name(name) else id or (sent and sent.id)
        if known and submission.is_repeat(services, known, name, inputs, at):
            return known, False
        listed = self.workspace.workflows.get().find(name)
        if listed.plan is None:
            raise InvalidDefinition(listed.errors)
        wanted = submission.by_hand(listed.plan, inputs, cause, at)
        return submission.submit(services, wanted, id, None, self.account.name)


async def _app_state(request: Request) -> AppState:
    app: AppState = request.app.state.shared
    return app


ThisApp = Annotated[AppState, Depends(_app_state)]


def _services(app: ThisApp) -> Iterator[Services]:
    if not app.health.has_ledger:
        raise LedgerUnavailable("the ledger was removed or replaced; restart the server")
    with ExitStack() as stack:
        try:
            services = stack.enter_context(app.workspace.open(surveyed=False))  # the engine surveys
        except OnwardError as error:
            # Not the caller's mistake, and the caller is not yet known, so it gets no details.
            raise LedgerUnavailable("the ledger cannot be read") from error
        yield services


async def _form(request: Request, app: ThisApp) -> dict[str, str]:
    """Of a page that this server sent."""
    if request.method != "POST":
        return {}
    origin = request.headers.get("origin")
    ours = (request.headers.get("host"), urlsplit(app.workspace.settings.public_url or "").netloc)
    is_ours = origin is None or origin.partition("://")[2] in filter(None, ours)
    if not is_ours and request.headers.get("sec-fetch-site") != "same-origin":
        raise Forbidden("this form came from another site")
    pairs = parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


ThisWorld = Annotated[Services, Depends(_services, scope="function")]
Form = Annotated[dict[str, str], Depends(_form)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def unauthorized(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


def _in_browser(request: Request, app: ThisApp, services: ThisWorld, form: Form) -> Caller:
    session = request.cookies.get(app.cookie, "")
    if (user := Access(services, "").holder("session", session)) is None:
        raise unauthorized("send Authorization: Bearer TOKEN; `onward tokens create` makes one")
    caller = Caller(app.workspace, services, user, session)
    request.state.frame = caller.frame
    if request.method == "POST" and not is_same(form.get("csrf", ""), caller.csrf):
        raise Forbidden("this form is out of date; go back, reload the page and try again")
    return caller


def _by_program(request: Request, app: ThisApp, services: ThisWorld, bearer: Bearer) -> Caller:
    """A browser's session may read too, since the console links to logs and artifacts."""
    if bearer is None and request.method == "GET":
        return _in_browser(request, app, services, {})
    token = bearer and Access(services, "").holder("token", bearer.credentials)
    if not token:
        raise unauthorized("the token is missing or unknown; `onward tokens create` makes one")
    return Caller(app.workspace, services, token, "")


def _requires(role: str, identify: Any) -> Any:
    async def check(caller: Annotated[Caller, Depends(identify)]) -> Caller:
        if not has_role(account := caller.account, role):
            raise Forbidden(f"this needs the role {role}, and {account.name} has {account.role}")
        return caller

    return Depends(check)


Viewer = Annotated[Caller, _requires("viewer", _in_browser)]
Operator = Annotated[Caller, _requires("operator", _in_browser)]
Admin = Annotated[Caller, _requires("admin", _in_browser)]
ApiViewer = Annotated[Caller, _requires("viewer", _by_program)]
ApiOperator = Annotated[Caller, _requires("operator", _by_program)]
ApiAdmin = Annotated[Caller, _requires("admin", _by_program)]
