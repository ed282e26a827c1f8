"""Signing in and out, and one's own account."""

import re

from fastapi import APIRouter, Request, Response

from onward.errors import Refused
from onward.project.accounts import MIN_PASSWORD_CHARACTERS, SESSION_SECONDS, Access
from onward.web.auth import AppState, Caller, Form, ThisSite, ThisWorld, Viewer
from onward.web.render import redirect, render

router = APIRouter()

_PAGE_OF_OURS = re.compile(r"/(?![/\\])[^\x00-\x1f]*")
_DEAD_LINK = "That link has been used, or has expired."


@router.get("/sign-in")
def sign_in_form(next: str = "/") -> Response:
    return _form(200, None, next)


@router.post("/sign-in")
def sign_in(request: Request, site: ThisSite, services: ThisWorld, form: Form) -> Response:
    name, next = form.get("name", "").strip()[:100], form.get("next", "/")
    if not site.throttle.admit(name, request.client.host if request.client else ""):
        return _form(429, "Too many tries. Wait a minute.", next, name)
    if (session := Access(services, name).sign_in(name, form.get("password", ""))) is None:
        return _form(401, "The name or the password is wrong.", next, name)
    site.throttle.forgive(name)
    return _enter(request, site, session, next if _PAGE_OF_OURS.fullmatch(next) else "/")


@router.get("/sign-in/{secret}")
def offer_link(services: ThisWorld, secret: str) -> Response:
    """Opening it does not use it up, since a chat program opens links to preview them."""
    if (user := Access(services, "").holder("link", secret)) is None:
        return _form(401, _DEAD_LINK, "/")
    return render("sign-in-link.html", name=user.name, is_still=True)


@router.post("/sign-in/{secret}")
def sign_in_by_link(
    request: Request, site: ThisSite, services: ThisWorld, secret: str, _: Form
) -> Response:
    if (session := Access(services, "").sign_in_by_link(secret)) is None:
        return _form(401, _DEAD_LINK, "/")
    return _enter(request, site, session, "/")


@router.post("/sign-out")
def sign_out(site: ThisSite, visit: Viewer) -> Response:
    visit.access.sign_out(visit.session)
    response = redirect("/sign-in")
    response.delete_cookie(site.cookie)
    return response


@router.get("/account")
def account(visit: Viewer, changed: bool = False) -> Response:
    return _account_page(visit, 200, None, changed)


@router.post("/account")
def set_password(request: Request, site: ThisSite, visit: Viewer, form: Form) -> Response:
    name, password = visit.account.name, form.get("password", "")
    if visit.account.password and not (
        site.throttle.admit(name, name) and visit.access.sign_in(name, form.get("current", ""))
    ):
        return _account_page(visit, 403, "the current password is wrong, or you tried too often")
    try:
        visit.access.set_password(name, password)
    except Refused as error:
        return _account_page(visit, 422, str(error))
    return _enter(request, site, visit.access.sign_in(name, password) or "", "/account?changed=1")


def _form(code: int, error: str | None, next: str, name: str = "") -> Response:
    return render("sign-in.html", code, error=error, next=next, name=name, is_still=True)


def _account_page(visit: Caller, code: int, error: str | None, changed: bool = False) -> Response:
    return render(
        "account.html",
        code,
        frame=visit.frame,
        role=visit.account.role,
        has_password=bool(visit.account.password),
        least=MIN_PASSWORD_CHARACTERS,
        error=error,
        changed=changed,
        is_still=True,
    )


def _enter(request: Request, site: AppState, session: str, next: str) -> Response:
    """SameSite is lax, so that a link in a notification finds the reader signed in."""
    response, public_url = redirect(next), site.workspace.settings.public_url or ""
    is_secure = request.scope["scheme"] == "https" or public_url.startswith("https:")
    response.set_cookie(site.cookie, session, SESSION_SECONDS, secure=is_secure, httponly=True)
    return response
