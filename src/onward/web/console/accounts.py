"""Signing in and out, and one's own account."""

import re

from fastapi import APIRouter, Request, Response

from onward.errors import Refused
from onward.project.accounts import MIN_PASSWORD_CHARACTERS, SESSION_SECONDS
from onward.web.auth import AppState, Caller, Form, Opened, ThisApp, Viewer
from onward.web.notices import redirect
from onward.web.render import render

router = APIRouter()

_PAGE_OF_OURS = re.compile(r"/(?![/\\])[^\x00-\x1f]*")
_DEAD_LINK = "That link has been used, or has expired."


@router.get("/sign-in")
def sign_in_form(next: str = "/") -> Response:
    return _form(200, None, next)


@router.post("/sign-in")
def sign_in(request: Request, app: ThisApp, opened: Opened, form: Form) -> Response:
    name, next = form.get("name", "").strip()[:100], form.get("next", "/")
    if not app.throttle.admit(name, request.client.host if request.client else ""):
        return _form(429, "Too many tries. Wait a minute.", next, name)
    if (session := opened.access(name).sign_in(name, form.get("password", ""))) is None:
        return _form(401, "The name or the password is wrong.", next, name)
    app.throttle.forgive(name)
    return _enter(request, app, session, next if _PAGE_OF_OURS.fullmatch(next) else "/")


@router.get("/sign-in/{secret}")
def offer_link(opened: Opened, secret: str) -> Response:
    """Opening it does not use it up, since a chat program opens links to preview them."""
    if (user := opened.access().holder("link", secret)) is None:
        return _form(401, _DEAD_LINK, "/")
    return render("sign-in-link.html", name=user.name, is_still=True)


@router.post("/sign-in/{secret}")
def sign_in_by_link(
    request: Request, app: ThisApp, opened: Opened, secret: str, _: Form
) -> Response:
    if (session := opened.access().sign_in_by_link(secret)) is None:
        return _form(401, _DEAD_LINK, "/")
    return _enter(request, app, session, "/")


@router.post("/sign-out")
def sign_out(app: ThisApp, caller: Viewer) -> Response:
    caller.access.sign_out(caller.session)
    response = redirect("/sign-in")
    response.delete_cookie(app.cookie)
    return response


@router.get("/account")
def account(caller: Viewer, changed: bool = False) -> Response:
    return _account_page(caller, 200, None, changed)


@router.post("/account")
def set_password(request: Request, app: ThisApp, caller: Viewer, form: Form) -> Response:
    name, password = caller.identity.name, form.get("password", "")
    if caller.identity.has_password and not (
        app.throttle.admit(name, name) and caller.access.sign_in(name, form.get("current", ""))
    ):
        return _account_page(caller, 403, "the current password is wrong, or you tried too often")
    try:
        caller.access.set_password(name, password)
    except Refused as error:
        return _account_page(caller, 422, str(error))
    return _enter(request, app, caller.access.sign_in(name, password) or "", "/account?changed=1")


def _form(code: int, error: str | None, next: str, name: str = "") -> Response:
    return render("sign-in.html", code, error=error, next=next, name=name, is_still=True)


def _account_page(caller: Caller, code: int, error: str | None, changed: bool = False) -> Response:
    return render(
        "account.html",
        code,
        frame=caller.frame,
        role=caller.identity.role,
        has_password=bool(caller.identity.has_password),
        least=MIN_PASSWORD_CHARACTERS,
        error=error,
        changed=changed,
        is_still=True,
    )


def _enter(request: Request, app: AppState, session: str, next: str) -> Response:
    """SameSite is lax, so that a link in a notification finds the reader signed in."""
    response, public_url = redirect(next), app.server.public_url
    is_secure = request.scope["scheme"] == "https" or public_url.startswith("https:")
    response.set_cookie(app.cookie, session, SESSION_SECONDS, secure=is_secure, httponly=True)
    return response
