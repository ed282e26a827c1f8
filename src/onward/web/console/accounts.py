"""Signing in and out, and one's own account."""

import re

from fastapi import APIRouter, Request, Response

from onward.errors import Forbidden, Refused
from onward.project.accounts import MIN_PASSWORD_CHARACTERS, SESSION_SECONDS
from onward.web.auth import AppState, Caller, Form, Opened, ThisApp, Viewer
from onward.web.notices import done, redirect
from onward.web.render import render

router = APIRouter()

_PAGE_OF_OURS = re.compile(r"/(?![/\\])[^\x00-\x1f]*")
_DEAD_LINK = "That link has been used, or has expired."
_TOO_OFTEN = "Too many tries. Wait a minute."


@router.get("/sign-in")
def sign_in_form(next: str = "/") -> Response:
    return _form(200, None, next)


@router.post("/sign-in")
def sign_in(request: Request, app: ThisApp, opened: Opened, form: Form) -> Response:
    name, next = form.get("name", "").strip()[:100], form.get("next", "/")
    if not app.throttle.admit(name, request.client.host if request.client else ""):
        return _form(429, _TOO_OFTEN, next, name)
    if (session := opened.access(name).sign_in(name, form.get("password", ""))) is None:
        return _form(401, "The name or the password is wrong.", next, name)
    app.throttle.forgive(name)
    return _enter(request, app, session, redirect(next if _PAGE_OF_OURS.fullmatch(next) else "/"))


@router.get("/sign-in/{secret}")
def offer_link(opened: Opened, secret: str) -> Response:
    """Opening it does not use it up, since a chat program opens links to preview them."""
    return _link_page(opened, secret)


@router.post("/sign-in/{secret}")
def sign_in_by_link(
    request: Request, app: ThisApp, opened: Opened, secret: str, form: Form
) -> Response:
    """Only the page insists on a password, so that a script can sign in without one."""
    try:
        session = opened.access().sign_in_by_link(secret, password := form.get("password", ""))
    except Refused as error:
        return _link_page(opened, secret, str(error))
    if session is None:
        return _form(401, _DEAD_LINK, "/")
    response = done("/", "Your password is set.") if password else redirect("/")
    return _enter(request, app, session, response)


@router.post("/sign-out")
def sign_out(app: ThisApp, caller: Viewer) -> Response:
    caller.access.sign_out(caller.session)
    response = redirect("/sign-in")
    response.delete_cookie(app.cookie)
    return response


@router.get("/account")
def account(caller: Viewer) -> Response:
    return _account_page(caller)


@router.post("/account")
def set_password(request: Request, app: ThisApp, caller: Viewer, form: Form) -> Response:
    name = caller.identity.name
    if caller.identity.has_password and not app.throttle.admit(name, name):
        return _account_page(caller, 429, _TOO_OFTEN, "current")
    try:
        session = caller.access.change_password(form.get("current", ""), form.get("password", ""))
    except Forbidden as error:
        return _account_page(caller, 403, str(error), "current")
    except Refused as error:
        return _account_page(caller, 422, str(error), "password")
    app.throttle.forgive(name)
    said = "Your password is set, and other browsers are signed out."
    return _enter(request, app, session, done("/account", said))


def _form(code: int, error: str | None, next: str, name: str = "") -> Response:
    return render("sign-in.html", code, error=error, next=next, name=name, is_still=True)


def _link_page(opened: Opened, secret: str, error: str | None = None) -> Response:
    if (user := opened.access().holder("link", secret)) is None:
        return _form(401, _DEAD_LINK, "/")
    code, least = 422 if error else 200, MIN_PASSWORD_CHARACTERS
    return render("sign-in-link.html", code, user=user, least=least, error=error, is_still=True)


def _account_page(caller: Caller, code: int = 200, error: str = "", field: str = "") -> Response:
    return render(
        "account.html",
        code,
        frame=caller.frame,
        role=caller.identity.role,
        has_password=caller.identity.has_password,
        least=MIN_PASSWORD_CHARACTERS,
        error=error,
        field=field,
        is_still=True,
    )


def _enter(request: Request, app: AppState, session: str, response: Response) -> Response:
    """SameSite is lax, so that a link in a notification finds the reader signed in."""
    is_secure = app.is_secure(request)
    response.set_cookie(app.cookie, session, SESSION_SECONDS, secure=is_secure, httponly=True)
    return response
