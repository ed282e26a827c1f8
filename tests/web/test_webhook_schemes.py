"""Each scheme against its sender's own library or example, and what is kept of a refusal."""

import base64
import hmac
import json
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from urllib.parse import urlencode

import httpx2
import pytest
import standardwebhooks
from harness import step
from slack_sdk.signature import SignatureVerifier
from stripe import WebhookSignature

from onward.core.clock import Clock
from onward.engine.triggers.fire import Triggers
from onward.engine.workspace import Workspace
from onward.errors import Conflict, NotFound
from onward.project.webhooks import TooLarge, Unparsed, Unproven, Webhooks, WebhookUnavailable
from onward.rules.webhook_schemes import SCHEMES

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
OTHER = "whsec_c29tZWJvZHkgZWxzZQ=="
FORM = {"content-type": "application/x-www-form-urlencoded"}


def github(body, id, secret=SECRET, age=0):
    signature = hmac.new(secret.encode(), body.encode(), "sha256").hexdigest()
    return {"x-hub-signature-256": f"sha256={signature}", "x-github-delivery": id}


def stripe(body, id, secret=SECRET, age=0):
    at = int(time.time()) - age
    return {"stripe-signature": WebhookSignature.generate_signature_header(body, secret, at)}


def slack(body, id, secret=SECRET, age=0):
    at = str(int(time.time()) - age)
    signature = SignatureVerifier(secret).generate_signature(timestamp=at, body=body)
    return {"x-slack-request-timestamp": at, "x-slack-signature": signature}


def standard(body, id, secret=SECRET, age=0):
    at = int(time.time()) - age
    signature = standardwebhooks.Webhook(secret).sign(id, datetime.fromtimestamp(at, UTC), body)
    return {"webhook-id": id, "webhook-timestamp": str(at), "webhook-signature": signature}


def svix(*arguments):
    return {name.replace("webhook", "svix"): value for name, value in standard(*arguments).items()}


def gitlab_signed(*arguments):
    return standard(*arguments) | {"x-gitlab-event": "paid"}


def gitlab(body, id, secret=SECRET, age=0):
    return {"x-gitlab-token": secret, "idempotency-key": id, "x-gitlab-event": "paid"}


def bearer(body, id, secret=SECRET, age=0):
    return standard(body, id, OTHER) | {"authorization": f"Bearer {secret}"}


TIMED = [
    ("stripe", stripe),
    ("slack", slack),
    ("standard", standard),
    ("standard", svix),
    ("gitlab", gitlab_signed),
]
SENDERS = [*TIMED, ("gitlab", gitlab), ("github", github), ("github", bearer)]


def event(id, **more):
    return json.dumps({"id": id, "event_id": id, "type": "paid", **more}, ensure_ascii=False)


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)


def declare(project, scheme, name="flow", **keys):
    hook = {"webhook": {"secretEnv": "HOOK_SECRET", "scheme": scheme}}
    project.workflow(step("a"), name=name, triggers=[hook], **keys)


class Door:
    """A server's webhooks, without the server."""

    def __init__(self, project):
        self.project, self.workspace = project, Workspace(project.folder)
        self.webhooks = Webhooks(self.workspace, self.opening)

    @contextmanager
    def opening(self):
        with self.workspace.submitting() as submitter:
            yield Triggers(submitter.ledger, submitter, Clock())

    def send(self, body, headers):
        return self.webhooks.receive("flow", headers, body.encode())

    def refuse(self, error, body, headers):
        with pytest.raises(error):
            self.send(body, headers)

    def payloads(self):
        rows = self.project.query("SELECT payload FROM executions ORDER BY number")
        return [json.loads(payload) for (payload,) in rows]

    def refusals(self):
        return [event.message for event in self.project.api.audit(type="trigger.failed")]


@pytest.fixture
def door(project):
    return Door(project)


@pytest.mark.parametrize(("scheme", "sign"), SENDERS)
def test_a_sender_with_the_secret_starts_one_execution_for_each_id(project, door, scheme, sign):
    declare(project, scheme)
    body = event("e1", name="Zoë")
    door.refuse(Unproven, body, {})
    door.refuse(Unproven, body, sign(body, "e1", OTHER))
    door.refuse(Unproven, body, dict.fromkeys(sign(body, "e1"), "\xff,=²"))
    if sign not in (gitlab, bearer):
        door.refuse(Unproven, event("e1", name="Eve"), sign(body, "e1"))
    first, again = (door.send(body, sign(body, "e1", SECRET, age)) for age in (200, 0))
    assert (first.is_new, again.is_new, again.id) == (True, False, first.id)
    assert door.send(event("e2"), sign(event("e2"), "e2")).is_new
    name = None if scheme == "github" else "paid"
    assert door.payloads() == [{"body": json.loads(b), "event": name} for b in (body, event("e2"))]
    assert door.refusals() == []


def test_the_secret_token_of_gitlab_is_no_key_to_sign_with(project, door, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", token := "очень-длинный-пароль-2026")
    declare(project, "gitlab")
    door.refuse(Unproven, event("e1"), gitlab_signed(event("e1"), "e1", "whsec_2026"))
    assert door.send(event("e1"), gitlab(event("e1"), "e1", token.encode().decode("latin-1")))


@pytest.mark.parametrize(("scheme", "sign"), TIMED)
def test_a_signature_from_another_time_is_refused_and_audited(project, door, scheme, sign):
    declare(project, scheme)
    for age in (310, -400):
        door.refuse(Unproven, event("e1"), sign(event("e1"), "e1", SECRET, age))
    door.refuse(Unproven, event("e1"), bearer(event("e1"), "e1"))
    assert ["'e1'" in why and "a clock is wrong" in why for why in door.refusals()] == [True] * 2
    assert door.payloads() == []


def test_the_example_in_githubs_docs():
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    request = {"x-hub-signature-256": signature}, b"Hello, World!"
    assert SCHEMES["github"](*request, b"It's a Secret to Everybody").is_authentic


def test_no_scheme_takes_an_empty_secret():
    empty_key = hmac.digest(b"", b"e1.0.{}", "sha256")
    headers = {
        "webhook-id": "e1",
        "webhook-timestamp": "0",
        "webhook-signature": f"v1,{base64.b64encode(empty_key).decode()}",
    }
    assert not any(scheme({}, b"{}", b"").is_authentic for scheme in SCHEMES.values())
    for secret in (b"whsec_", b"not base64!"):
        assert not SCHEMES["standard"](headers, b"{}", secret).is_authentic


def test_either_signature_will_do_while_a_secret_is_rolled(project, door):
    declare(project, "stripe")
    at = int(time.time())
    old, new = (
        WebhookSignature.generate_signature_header(event("e1"), key, at) for key in (OTHER, SECRET)
    )
    assert door.send(event("e1"), {"stripe-signature": f"{old},{new.split(',')[1]},v0=0"}).is_new
    declare(project, "standard")
    headers = standard("{}", "e2")
    headers["webhook-signature"] = f"v1a,AAAA v1,AAAA {headers['webhook-signature']}"
    assert door.send("{}", headers).is_new


def test_stripe_may_send_an_event_again_with_another_count(project, door):
    declare(project, "stripe")
    bodies = [event("e1", pending_webhooks=count) for count in (2, 1)]
    assert [door.send(body, stripe(body, None)).is_new for body in bodies] == [True, False]


def test_slacks_events_commands_and_buttons(project, door):
    declare(project, "slack")
    mention = {"type": "event_callback", "event_id": "Ev1", "event": {"type": "app_mention"}}
    command = {"command": "/deploy", "text": "a&ssl_check=1& é", "trigger_id": "1.2", "x": ""}
    button = {"type": "block_actions", "actions": []}
    for body, form in [
        (json.dumps(mention), {}),
        (urlencode(command), FORM),
        (urlencode({"payload": json.dumps(button)}), FORM),
    ]:
        headers = slack(body, None) | form
        assert [door.send(body, headers).is_new for _ in range(2)] == [True, False]
    assert door.payloads() == [
        {"body": mention, "event": "app_mention"},
        {"body": command, "event": "/deploy"},
        {"body": button, "event": "block_actions"},
    ]


@pytest.mark.parametrize(("scheme", "sign"), [("github", github), ("stripe", stripe)])
@pytest.mark.parametrize(
    ("right", "typo"),
    [("steps:", "steps: ["), ("steps:", "stpes:"), ("scheme:", "schme:"), ("name:", "nme:")],
)
def test_a_delivery_during_a_typo_is_audited_and_notified(project, door, scheme, sign, right, typo):
    hook = f"triggers:\n  - webhook:\n      secretEnv: HOOK_SECRET\n      scheme: {scheme}\n"
    text = f"name: flow\n{hook}steps:\n  - {{id: a, run: 'true'}}\n"
    project.write("workflows/flow.yaml", text.replace(right, typo))
    door.refuse((Unproven, WebhookUnavailable), event("e0"), sign(event("e0"), "e0", OTHER))
    door.refuse(WebhookUnavailable, event("e1"), sign(event("e1"), "e1"))
    (message,) = door.refusals()
    assert "delivery 'e1'" in message and "workflows/flow.yaml:" in message
    assert [message in note.message for note in project.api.inbox()] == [True]
    project.write("workflows/flow.yaml", text)
    assert door.send(event("e1"), sign(event("e1"), "e1")).is_new

    project.write("workflows/flow.yaml", text.replace("secretEnv", "secertEnv"))
    door.refuse(WebhookUnavailable, event("e2"), sign(event("e2"), "e2"))
    assert "delivery 'e2'" in door.refusals()[-1]
    project.write("workflows/flow.yaml", text.replace(hook, ""))
    door.refuse(NotFound, event("e3"), sign(event("e3"), "e3"))


@pytest.mark.both_ledgers
def test_every_other_refusal_names_its_delivery(project, door):
    project.write("onward.yaml", "maxWebhookBytes: 10")
    declare(project, "github")
    door.send("[12345678]", github("[12345678]", "taken"))
    door.refuse(TooLarge, "[123456789]", github("[123456789]", "stranger", OTHER))
    cases = {"large": (TooLarge, "[123456789]"), "torn": (Unparsed, "{"), "taken": (Conflict, "1")}
    for id, (error, body) in cases.items():
        door.refuse(error, body, github(body, id))
        assert f"delivery '{id}'" in door.refusals()[-1]
    assert len(door.refusals()) == 3


@pytest.mark.long
def test_over_http_each_sender_gets_the_reply_that_it_needs(project, monkeypatch):
    monkeypatch.setenv("LOGIN", "ann:pass:wörd")
    project.write("onward.yaml", "maxWebhookBytes: 1200000")
    for scheme in ("github", "slack", "standard"):
        declare(project, scheme, name=scheme)
    login = {"webhook": {"secretEnv": "LOGIN", "scheme": "basic"}}
    project.workflow(step("a"), name="basic", triggers=[login])
    address = project.serve().address

    with httpx2.Client(base_url=address, timeout=90, trust_env=False) as client:

        def post(to, body, headers, **options):
            return client.post(f"/hooks/{to}", content=body, headers=headers, **options)

        test = json.dumps({"type": "url_verification", "challenge": "3eZbrw1a"})
        assert post("slack", test, slack(test, None, OTHER)).status_code == 401
        assert post("slack", test, slack(test, None)).text == "3eZbrw1a"
        assert post("slack", "ssl_check=1&token=t", FORM).status_code == 200
        answer = post("standard", "{}", standard("{}", "c") | {"webhook-challenge": "0njH7N3k+/="})
        standardwebhooks.Webhook(SECRET).verify_endpoint_verification_response(
            "0njH7N3k+/=", answer.headers["webhook-challenge-response"]
        )
        assert answer.is_success and project.api.list() == []

        taken = post("slack", event("e1"), slack(event("e1"), None))
        assert (taken.status_code, taken.text) == (200, "")
        asked = post("basic", "{}", {}, auth=("ann", "pass"))
        assert (asked.status_code, asked.headers["WWW-Authenticate"][:6]) == (401, "Basic ")
        assert post("basic", "{}", {}, auth=("ann", "pass:wörd")).status_code == 202

        for size, status in [(1_100_000, 202), *[(1_100_000, 200)] * 4, (1_300_000, 413)]:
            body = json.dumps("x" * size)
            reply = post("github", body, github(body, f"d{size}"))
            assert reply.status_code == status
        assert post("github", " " * 27_000_000, bearer("", "huge")).status_code == 413
        assert client.post("/api/v1/executions", content=" " * 1_000_001).status_code == 413
    large, huge = (event.message for event in project.api.audit(type="trigger.failed"))
    assert "'huge'" in huge and "'d1300000'" in large and "maxWebhookBytes" in large
    assert len(project.api.list()) == 3
