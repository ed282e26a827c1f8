"""Who is asking, and whether they may."""

import hashlib
import hmac
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from onward.errors import Forbidden
from onward.project.accounts import Access, Identity
from onward.project.open_project import OpenProject
from onward.project.project import Project
from onward.project.server import Server
from onward.project.start import Started, StartRequest
from onward.web.notices import Notice, notice_in
from onward.web.tabs import Tabs
from onward.web.throttle import Throttle

_MAX_UNREAD = 100
_NO_SESSION = "send Authorization: Bearer TOKEN; `onward tokens create` makes one"
_NO_TOKEN = "the token is missing or unknown; `onward tokens create` makes one"


class AppState(NamedTuple):
    """Holds what all requests share. It lasts as long as the server does."""

    server: Server
    throttle: Throttle
    tabs: Tabs

    @property
    def cookie(self) -> str:
        """Browsers share cookies between ports, so each project has its own name."""
        return f"onward-{hashlib.sha256(bytes(self.server.folder)).hexdigest()[:8]}"

    def is_secure(self, request: Request) -> bool:
        """Tells whether browsers come by TLS, so that a cookie can be kept from plain HTTP."""
        return request.scope["scheme"] == "https" or self.server.public_url.startswith("https:")


class Frame(NamedTuple):
    """Holds what the header and the forms of every page need to know of the caller."""

    project: str
    name: str
    may_operate: bool
    is_admin: bool
    unread: int
    csrf: str
    notice: Notice | None


@dataclass(frozen=True)
class Caller:
    """The user or token behind a request, with the project as it is open for that request.

    A route gets one only after the caller's secret and role have been accepted. Whatever is changed
    through it is audited under the caller's name.
    """

    opened: OpenProject
    identity: Identity
    session: str  # empty if it came with a token
    notice: Notice | None = None  # of the action that has led to this request

    @property
    def project(self) -> Project:
        return self.opened.project(self.identity.name)

    @property
    def access(self) -> Access:
        return self.opened.access(self.identity.name)

    def start(self, request: StartRequest) -> Started:
        return self.start_many([request])[0]

    def start_many(self, requests: Sequence[StartRequest]) -> list[Started]:
        return self.opened.start_many(requests, self.identity.name)

    @property
    def csrf(self) -> str:
        return hmac.new(self.session.encode(), b"csrf", "sha256").hexdigest()

    def acting(self, *, with_steps: bool = False) -> Project:
        """Gives the operations that return an execution, by default without its steps."""
        return self.opened.project(self.identity.name, with_steps=with_steps)

    @property
    def frame(self) -> Frame:
        identity = self.identity
        unread = self.opened.inbox.count_unread(identity, _MAX_UNREAD)
        roles = identity.has_role("operator"), identity.has_role("admin")
        return Frame(self.opened.name, identity.name, *roles, unread, self.csrf, self.notice)


async def _app_state(request: Request) -> AppState:
    app: AppState = request.app.state.shared
    return app


ThisApp = Annotated[AppState, Depends(_app_state)]


def _open_project(request: Request, app: ThisApp) -> Iterator[OpenProject]:
    with app.server.open() as opened:
        yield opened
        if request.method == "POST":
            opened.wake_engine()


async def _form(request: Request, app: ThisApp) -> dict[str, str]:
    """Reads a posted form, and refuses one that is not from a page of this server."""
    if request.method != "POST":
        return {}
    origin = request.headers.get("origin")
    ours = (request.headers.get("host"), urlsplit(app.server.public_url).netloc)
    is_ours = origin is None or origin.partition("://")[2] in filter(None, ours)
    if not is_ours and request.headers.get("sec-fetch-site") != "same-origin":
        raise Forbidden("this form came from another site")
    pairs = parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


Opened = Annotated[OpenProject, Depends(_open_project, scope="function")]
Form = Annotated[dict[str, str], Depends(_form)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def unauthorized(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def _is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


async def _session(request: Request, app: ThisApp, _: Form) -> str:
    """Refuses a caller who shows no secret at all, before a connection is taken to judge it."""
    if not (session := request.cookies.get(app.cookie)):
        raise unauthorized(_NO_SESSION)
    return session


async def _token_or_session(request: Request, app: ThisApp, bearer: Bearer) -> str:
    """A browser's session may read too, since the console links to logs and artifacts."""
    if bearer:
        return bearer.credentials
    if request.method != "GET":
        raise unauthorized(_NO_TOKEN)
    return await _session(request, app, {})


def _in_browser(
    request: Request, session: Annotated[str, Depends(_session)], opened: Opened, form: Form
) -> Caller:
    if (user := opened.access().holder("session", session)) is None:
        raise unauthorized(_NO_SESSION)
    caller = Caller(opened, user, session, notice_in(request))
    request.state.frame = caller.frame
    if request.method == "POST" and not _is_same(form.get("csrf", ""), caller.csrf):
        raise Forbidden("this form is out of date; go back, reload the page and try again")
    return caller


def _by_program(
    request: Request,
    secret: Annotated[str, Depends(_token_or_session)],
    opened: Opened,
    bearer: Bearer,
) -> Caller:
    if bearer is None:
        return _in_browser(request, secret, opened, {})
    if (token := opened.access().holder("token", secret)) is None:
        raise unauthorized(_NO_TOKEN)
    return Caller(opened, token, "")


def _requires(role: str, identify: Any) -> Any:
    async def authorize(caller: Annotated[Caller, Depends(identify)]) -> Caller:
        if not (who := caller.identity).has_role(role):
            raise Forbidden(f"this needs the role {role}, and {who.name} has {who.role}")
        return caller

    return Depends(authorize)


Viewer = Annotated[Caller, _requires("viewer", _in_browser)]
Operator = Annotated[Caller, _requires("operator", _in_browser)]
Admin = Annotated[Caller, _requires("admin", _in_browser)]
ApiViewer = Annotated[Caller, _requires("viewer", _by_program)]
ApiOperator = Annotated[Caller, _requires("operator", _by_program)]
ApiAdmin = Annotated[Caller, _requires("admin", _by_program)]
