"""Who gets into a real server, and what they may do there."""

import re
import signal
import ssl
import subprocess

import httpx2
import pytest
from harness import ONWARD, approval, step, until

from onward.engine.workspace import Workspace
from onward.project.accounts import Access

pytestmark = pytest.mark.both_ledgers

PASSWORD = "correct horse é"
# With a context of its own, it does not load the system's certificates for each request.
CLIENT = {"timeout": 90, "trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}


def ask(server, method, path, secret=None, **options):
    """With a token, or with the cookies of a session."""
    if isinstance(secret, str):
        options["headers"] = {"Authorization": f"Bearer {secret}"}
    elif secret:
        options["cookies"] = secret
    return httpx2.request(method, server.address + path, **CLIENT, **options)


def first_link(server):
    return until(lambda: re.search(r"(/sign-in/\S+)\n", server.stderr), "the link")[1]


def add(project, kind, name, role, password=None):
    with Workspace(project.folder).open(create=True) as services:
        secret = Access(services.ledger, services.address, "test").add(kind, name, role)
        if password:
            Access(services.ledger, services.address, "test").set_password(name, password)
    return secret


def sign_in(server, name, password=PASSWORD):
    return ask(server, "POST", "/sign-in", data={"name": name, "password": password})


def gets_in(server, secret):
    return {200: True, 401: False}[ask(server, "GET", "/api/v1/inbox", secret).status_code]


def test_the_first_start_prints_a_link_that_signs_in_once(project):
    server = project.serve()
    assert server.address.startswith("http://127.0.0.1:")
    link = first_link(server)
    assert ask(server, "GET", "/audit").headers["location"] == "/sign-in?next=%2Faudit"
    preview = ask(server, "GET", link)
    assert ("Sign in as admin" in preview.text, dict(preview.cookies)) == (True, {})
    entered = ask(server, "POST", link)
    assert "httponly" in entered.headers["set-cookie"].lower()
    assert "samesite=lax" in entered.headers["set-cookie"].lower()
    again = ask(server, "POST", link)
    assert (again.status_code, dict(again.cookies)) == (401, {})
    server.send(signal.SIGTERM)
    assert server.code == 0

    server = project.serve()
    events = ask(server, "GET", "/api/v1/audit", dict(entered.cookies)).json()
    assert [(e["type"], e["actor"]) for e in events] == [
        ("user.added", "onward"),
        ("user.signed_in", "admin"),
    ]
    server.send(signal.SIGTERM)
    assert server.code == 0
    assert "/sign-in/" not in server.stderr


def test_a_public_url_is_in_links_and_makes_the_cookie_secure(project):
    project.write("onward.yaml", "publicUrl: https://onward.invalid")
    server = project.serve()
    link = first_link(server)
    assert server.address.startswith("http://127.0.0.1:")
    assert f"https://onward.invalid{link}" in server.stderr
    assert "; secure" in ask(server, "POST", link).headers["set-cookie"].lower()


def test_every_route_needs_its_role_and_approvers_are_heeded(project):
    project.workflow(approval("ask", approvers=["ann", "viewer"]), step("a"))
    tokens = {role: add(project, "token", role, role) for role in ("viewer", "operator", "admin")}
    server = project.serve()
    paths = ask(server, "GET", "/api/v1/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if "/api/" in path]
    assert len(routes) > 20
    for method, path in routes:
        allowed = 2 if "/audit" in path or "/ledger" in path else 1 if method == "post" else 0
        assert ask(server, method, path).status_code == 401, path
        for rank, token in enumerate(tokens.values()):
            status = ask(server, method, path, token).status_code
            assert (status in (401, 403)) == (rank < allowed), (method, path, rank)

    project.api.run("flow", id="x", detach=True)
    project.reach("AWAITING_APPROVAL")
    for token in tokens.values():
        for verb in ("approve", "reject"):
            assert ask(server, "POST", f"/api/v1/executions/x/{verb}", token).status_code == 403
    around = {"step": "ask", "skip": True}
    reply = ask(server, "POST", "/api/v1/executions/x/resolve", tokens["admin"], json=around)
    assert (reply.status_code, project.effects) == (409, [])
    ann = add(project, "token", "ann", "operator")
    assert ask(server, "POST", "/api/v1/executions/x/approve", ann).status_code == 202
    assert project.reach("COMPLETED").step("ask").output["by"] == "ann"


@pytest.mark.sqlite
def test_commands_grant_and_withdraw_access_at_once_and_only_hashes_are_kept(project):
    server = project.serve()
    token = project.token("viewer", "robot")
    link = project.cli("users", "add", "ann", "--role", "viewer").stdout.strip()
    link = link.removeprefix(server.address)
    assert not gets_in(server, link.rpartition("/")[2]), "a link is no token"
    session = dict(ask(server, "POST", link).cookies)
    assert gets_in(server, token)
    assert ask(server, "GET", "/api/v1/audit", session).status_code == 403
    project.cli("users", "role", "ann", "admin")
    assert ask(server, "GET", "/api/v1/audit", session).status_code == 200

    assert "exists" in project.cli("tokens", "create", "ann", "--role", "admin", code=2).stderr
    project.query("UPDATE passes SET expires_at = expires_at - 30 * 86400")
    assert not gets_in(server, session)
    assert ask(server, "POST", first_link(server)).status_code == 401
    assert gets_in(server, token)

    command = [*ONWARD, "users", "password", "ann"]
    subprocess.run(command, input=f"{PASSWORD}\n".encode(), cwd=project.folder, check=True)
    later = dict(sign_in(server, "ann").cookies)
    assert gets_in(server, later)
    files = [file for file in (project.folder / ".onward").rglob("*") if file.is_file()]
    kept = b"".join(file.read_bytes() for file in files)
    assert b"scrypt$" in kept
    for secret in (token, link.rpartition("/")[2], PASSWORD, *session.values(), *later.values()):
        assert secret.encode() not in kept

    project.cli("tokens", "revoke", "robot")
    project.cli("users", "remove", "ann")
    assert not gets_in(server, token)
    assert not gets_in(server, later)
    assert [event.type for event in project.api.audit()][-2:] == ["token.removed", "user.removed"]


def test_only_the_consoles_own_forms_act_for_a_session(project):
    project.workflow(approval("ask"))
    project.api.run("flow", id="x")
    server = project.serve()
    session = dict(ask(server, "POST", first_link(server)).cookies)
    page = ask(server, "GET", "/account", session)
    form = {"csrf": re.search(r'name="csrf" value="(\w+)"', page.text)[1]}
    for reply in (page, ask(server, "GET", "/sign-in"), ask(server, "GET", "/api/v1/nothing")):
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy

    def post(path, data, origin=server.address, session=session):
        return ask(server, "POST", path, session, data=data, headers={"Origin": origin}).status_code

    cancel = "/executions/x/cancel"
    other = dict(ask(server, "POST", f"/sign-in/{add(project, 'user', 'bob', 'admin')}").cookies)
    assert post(cancel, {}) == post(cancel, {"csrf": "é"}) == 403
    assert post(cancel, form, session=other) == 403
    assert post(cancel, form, "http://127.0.0.1:1") == post(cancel, form, "null") == 403
    assert post("/sign-in", {"name": "bob"}, "http://127.0.0.1:1") == 403
    assert post(f"/api/v1{cancel}", {}) == 401
    assert project.api.show("x").status == "AWAITING_APPROVAL"
    assert post(cancel, form) == 303
    assert [event.actor for event in project.events("execution.cancelled")] == ["admin"]
    assert post("/sign-out", form) == 303
    assert not gets_in(server, session)


@pytest.mark.long
def test_guessing_is_throttled_and_a_new_password_signs_out(project):
    for name in ("ann", "bob"):
        add(project, "user", name, "viewer", PASSWORD)
    server = project.serve()
    assert [sign_in(server, "ann", "wrong").status_code for _ in range(6)] == [401] * 5 + [429]
    assert sign_in(server, "ann").status_code == 429
    assert [event.actor for event in project.api.audit(type="user.sign_in_failed")] == ["ann"] * 5
    session = dict(sign_in(server, "bob").cookies)
    assert gets_in(server, session)
    with Workspace(project.folder).open() as services:
        Access(services.ledger, services.address, "test").set_password("bob", "another long one")
    assert not gets_in(server, session)
    assert sign_in(server, "bob").status_code == 401
