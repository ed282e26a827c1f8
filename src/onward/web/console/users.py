"""The page on which administrators manage users and tokens."""

from collections.abc import Mapping
from typing import Literal

from fastapi import APIRouter, Request, Response

from onward.errors import Refused
from onward.project.accounts import ROLES
from onward.web.auth import Admin, AppState, Caller, Form, ThisApp
from onward.web.notices import done, not_done
from onward.web.render import render

_PAGE = "/users"
_SECRET_SECONDS = 60

router = APIRouter(prefix=_PAGE)

Kind = Literal["user", "token"]


@router.get("")
def users(request: Request, app: ThisApp, caller: Admin) -> Response:
    response = _page(caller, secret=request.cookies.get(_cookie(app), ""))
    response.delete_cookie(_cookie(app), _PAGE)
    return response


@router.post("/{kind}")
def add(request: Request, app: ThisApp, caller: Admin, kind: Kind, form: Form) -> Response:
    name, role = form.get(kind, "").strip(), form.get("role", "")
    try:
        secret = caller.access.add(kind, name, role)
    except Refused as error:
        return _page(caller, refused={"kind": kind, "name": name, "role": role, "why": str(error)})
    return _revealing(request, app, secret, f"Added the {kind} '{name}' as {role}.")


@router.post("/user/{name}/link")
def link(request: Request, app: ThisApp, caller: Admin, name: str) -> Response:
    try:
        secret = caller.access.link(name)
    except Refused as error:
        return _not_done(error)
    return _revealing(request, app, secret, f"'{name}' has a new link, in place of any other.")


@router.post("/user/{name}/role")
def set_role(caller: Admin, name: str, form: Form) -> Response:
    access, role = caller.access, form.get("role", "")
    try:
        with access.staying_admin():
            access.set_role(name, role)
    except Refused as error:
        return _not_done(error)
    return done(_PAGE, f"'{name}' is now {role}.")


@router.get("/{kind}/{name}/remove")
def confirm_remove(caller: Admin, kind: Kind, name: str) -> Response:
    if not (found := [one for one in caller.access.of_kind(kind) if one.name == name]):
        return not_done(_PAGE, f"No {kind} is named '{name}' any more.")
    return render("remove.html", frame=caller.frame, kind=kind, account=found[0], is_still=True)


@router.post("/{kind}/{name}/remove")
def remove(caller: Admin, kind: Kind, name: str) -> Response:
    access = caller.access
    try:
        with access.staying_admin():
            access.remove(kind, name)
    except Refused as error:
        return _not_done(error)
    return done(_PAGE, f"{'Removed' if kind == 'user' else 'Revoked'} the {kind} '{name}'.")


def _page(caller: Caller, secret: str = "", refused: Mapping[str, str] | None = None) -> Response:
    access = caller.access
    return render(
        "users.html",
        422 if refused else 200,
        frame=caller.frame,
        users=access.of_kind("user"),
        tokens=access.of_kind("token"),
        without_password=access.without_password(),
        roles=ROLES,
        new_link=access.holder("link", secret) and access.link_to(secret),
        new_token=access.holder("token", secret) and secret,
        refused=refused or {},
        is_still=True,
    )


def _not_done(error: Refused) -> Response:
    return not_done(_PAGE, f"Nothing was done: {error}.")


def _cookie(app: AppState) -> str:
    return f"{app.cookie}-secret"


def _revealing(request: Request, app: AppState, secret: str, said: str) -> Response:
    """A cookie takes the secret to the next page, so a double click or a reload is harmless."""
    response, is_secure = done(_PAGE, said), app.is_secure(request)
    response.set_cookie(
        _cookie(app), secret, _SECRET_SECONDS, path=_PAGE, secure=is_secure, httponly=True
    )
    return response
