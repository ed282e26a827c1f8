"""What services answer, how much they take, and what the courier makes of both."""

import sys
import time
from contextlib import closing

import pytest
from acting import Actor
from receivers import receiving_mail

from onward.core.channels import NotSent, cut_to_fit, send
from onward.engine.notifications import courier
from onward.engine.workspace import Workspace
from onward.ledger.backends import connect
from onward.ledger.ledger import Ledger
from onward.ledger.notifications import Routing
from onward.ledger.sql import Paging
from onward.rules.records import Event

DISCORD = f"discord://{'1' * 24}/{'t' * 64}"
TELEGRAM = "tgram://123456:abcdefgh"
WECOM = "wecombot://key-0123"
NO_SUCH_USER = "550 5.1.1 No such user here"

pytestmark = pytest.mark.usefixtures("web")


@pytest.fixture(autouse=True)
def unthrottled(monkeypatch):
    monkeypatch.setattr("apprise.URLBase.throttle", lambda *_, **__: None)


@pytest.fixture
def act(project, monkeypatch):
    return Actor(project, monkeypatch)


@pytest.fixture
def mailbox(web):
    with receiving_mail(web.tls) as mailbox:
        mailbox.url = f"mailtos://me:hunter22@127.0.0.1:{mailbox.port}?from=onward@example.com"
        yield mailbox


class Post:
    """An outbox with one channel, and the courier's work on it."""

    def __init__(self, ledger):
        self.ledger = ledger

    def add(self, message):
        with self.ledger.transaction():
            event = Event(time.time(), "execution.failed", None, None, "onward", "why", message)
            self.ledger.audit.add(event, "flow")

    def round(self, url):
        """Makes all that waits due, and returns how many wait afterwards."""
        with self.ledger.transaction():
            self.ledger.notifications.retry_all()
        while courier._send_next(self.ledger, "ops", url, "https://onward.example"):
            pass
        return sum(backlog.size for backlog in self.ledger.notifications.backlogs())

    def audited(self, type):
        return [event.message for event in self.ledger.audit.events(Paging(), type=type).items]


@pytest.fixture
def post(project):
    with Workspace(project.folder).open(create=True) as services:
        address = services.ledger.database.address
    with closing(connect(address, 60)) as database:
        yield Post(Ledger(database, str, Routing(lambda type: ["ops"])))


def failure(url, body="body"):
    with pytest.raises(NotSent) as caught:
        send(url, "title", body, 60)
    return caught.value


@pytest.mark.parametrize(
    ("url", "refusal"),
    [
        ("dingtalk://abc123", '{"errcode": 310000, "errmsg": "keywords not in content"}'),
        (WECOM, '{"errcode": 93000, "errmsg": "机器人不存在"}'),
        ("pushdeers://abc123", '{"code": 80501, "error": "wrong key"}'),
        ("synology://{web}/abc123", '{"error": {"code": 404}, "success": false}'),
        ("onesignal://app@key/@ann", '{"id": "", "errors": ["not subscribed"]}'),
        ("vonage://key:pass@15551230000/15551231111", '{"messages": [{"status": "9"}]}'),
        ("clicksend://me:pass@15551231111", '{"data": {"messages": [{"status": "NO_CREDIT"}]}}'),
    ],
)
def test_a_refusal_inside_a_200_is_a_failure(web, url, refusal):
    send(url := url.format(web=web.address), "title", "body", 60)
    web.answer = lambda path, body: (200, refusal)
    error = failure(url)
    assert (str(error), error.is_refusal) == (f"it answered 200 {refusal}", True)
    assert not error.reached and len(web.requests) == 2


def test_only_a_no_is_a_refusal(web):
    for status, is_refusal in {400: True, 404: True, 408: False, 429: False, 503: False}.items():
        web.answer = lambda path, body, status=status: (status, "the\nreason")
        error = failure(f"json://{web.address}")
        assert (str(error), error.is_refusal) == (f"it answered {status} the reason", is_refusal)
    web.answer = lambda path, body: (200, '{"code": 19021, "msg": "sign match fail"}')
    assert "sign match fail" in str(error := failure("feishu://abc123")) and error.is_refusal


@pytest.mark.parametrize(("status", "causes"), [(403, []), (504, ["NoReply"])])
def test_a_message_that_was_not_clearly_refused_may_have_had_its_effect(act, web, status, causes):
    web.answer = lambda path, body: (status, "")
    assert list(act.failure("notify", url=f"json://{web.address}", body="b").causes) == causes


def test_mail_goes_through_starttls_and_fails_in_the_servers_words(act, mailbox, monkeypatch):
    url = f"{mailbox.url}&to=ann@example.com"
    act("notify", url=url, body="b")
    assert (mailbox.logins, mailbox.recipients) == ([("me", "hunter22")], ["ann@example.com"])

    mailbox.refusals = {"ann@example.com": NO_SUCH_USER}
    why = str(act.failure("notify", url=url, body="b"))
    assert (
        f"may not have arrived: the mail server answered for ann@example.com: {NO_SUCH_USER}" in why
    )
    why = str(act.failure("notify", url=f"{url}&cc=ben@example.com", body="b"))
    assert "arrived only in part" in why and NO_SUCH_USER in why
    mailbox.refusals = {"ann@example.com": "451 4.7.1 Greylisted"}
    assert "451 4.7.1 Greylisted" in str(error := failure(url)) and not error.is_refusal
    mailbox.password = "another"
    assert "535 5.7.8 Authentication credentials invalid" in str(failure(url))
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "certificate verify failed" in str(error := failure(url)) and not error.is_refusal
    assert mailbox.recipients == ["ann@example.com", "ben@example.com"]


def test_a_recipient_that_apprise_would_leave_out_is_named(act, web, mailbox, post):
    assert "Dropped invalid" in str(failure(f"{TELEGRAM}/-11/%21%21")) and len(web.requests) == 1
    url = f"{mailbox.url}&to=ann@example.com,ben.example.com"
    why = str(act.failure("notify", url=url, body="b"))
    assert "arrived only in part" in why and "'ben.example.com' is no e-mail address" in why
    post.add("once")
    assert [post.round(url), post.round(url)] == [1, 1]
    assert mailbox.recipients == ["ann@example.com"] * 2


@pytest.mark.both_ledgers
@pytest.mark.parametrize("refused", ["ann", "ben", "cy"])
def test_a_refused_address_makes_no_other_get_it_twice_or_late(mailbox, post, refused):
    url = f"{mailbox.url}&to=ann@example.com&cc=ben@example.com&bcc=cy@example.com"
    everybody = [f"{name}@example.com" for name in ("ann", "ben", "cy")]
    mailbox.refusals = {f"{refused}@example.com": NO_SUCH_USER}
    post.add("first")
    post.add("second")
    for _ in range(2):
        assert post.round(url) == 2
        assert sorted(mailbox.recipients) == sorted([*{*everybody} - {*mailbox.refusals}] * 2)
    (message,) = post.audited("channel.failed")
    assert "for some recipients" in message and NO_SUCH_USER in message
    mailbox.refusals = {}
    assert post.round(url) == 0
    assert sorted(mailbox.recipients) == sorted(everybody * 2)


@pytest.mark.parametrize("said", ["apprise.plugins.email.smtp", "AttributeError"])
def test_an_apprise_that_has_changed_is_audited_and_loses_nothing(web, post, monkeypatch, said):
    url = f"json://{web.address}"
    post.add("once")
    with monkeypatch.context() as patch:
        if said == "AttributeError":
            patch.delattr("apprise.NotifyBase.resolve_format")
            url = DISCORD
        else:
            patch.setitem(sys.modules, said, None)
            patch.delitem(sys.modules, "onward.core.channels")
            patch.delitem(sys.modules, "onward.core.channel_replies")
        assert post.round(url) == 1
    (message,) = post.audited("channel.failed")
    assert said in message and not web.requests
    assert (post.round(url), len(web.requests)) == (0, 1)


def test_a_refused_chat_makes_no_other_get_it_twice(web, post):
    web.answer = lambda path, body: (400, "chat not found") if body["chat_id"] == -11 else None
    post.add("once")
    assert [post.round(f"{TELEGRAM}/-11/-22") for _ in range(2)] == [1, 1]
    assert sorted(request.json["chat_id"] for request in web.requests) == [-22, -11, -11]


@pytest.mark.both_ledgers
@pytest.mark.parametrize(("status", "left"), [(400, 0), (503, 1)])
def test_a_refusal_is_given_up_after_three_days_and_an_outage_never(
    web, post, monkeypatch, status, left
):
    web.answer = lambda path, body: (status, "no")
    post.add("unwanted")
    now = time.time()
    for hours, waiting in [(0, 1), (71, 1), (73, left)]:
        monkeypatch.setattr(courier.time, "time", lambda hours=hours: now + hours * 3600)
        assert post.round(f"json://{web.address}") == waiting
    assert ["400 no" in message for message in post.audited("channel.gave_up")] == [True][left:]


def test_the_title_counts_where_the_service_counts_it(act, web):
    def why(url, title, body):
        return act.refusal("notify", url=url, title=title, body=body)

    assert "with the title, it has 2,001 characters" in why(DISCORD, "t" * 99, "b" * 1900)
    assert "this channel takes 4,096" in why(f"{TELEGRAM}/-11", "t" * 99, "b" * 4000)
    assert "it has 2,103 bytes" in why(WECOM, "t", "字" * 700)
    assert web.requests == []
    act("notify", url=DISCORD, title="t" * 98, body="b" * 1900)
    assert len(web.requests.pop().json["content"]) == 2000
    act("notify", url=f"{DISCORD}?format=markdown", title="t" * 99, body="b" * 1900)
    assert web.requests.pop().json["embeds"][0]["title"] == "t" * 99
    act("notify", url=f"{WECOM}?overflow=split", body="字" * 1000)
    parts = [request.json["text"]["content"] for request in web.requests]
    assert "".join(parts) == "字" * 1000 and max(len(part.encode()) for part in parts) <= 2048


def test_a_long_notice_is_cut_and_keeps_its_link(web, post):
    post.add("*" * 5000)
    post.round(DISCORD)
    post.add("字" * 5000)
    post.round(WECOM)
    discord, wecom = web.requests[0].json["content"], web.requests[1].json["text"]["content"]
    assert 1990 < len(discord) <= 2000 and 2040 < len(wecom.encode()) <= 2048
    for text in (discord, wecom):
        assert "…\nReason: why" in text and text.endswith("\nhttps://onward.example/inbox")


def test_a_text_message_gives_up_its_endings_before_its_gist():
    sms, endings = "vonage://key:pass@15551230000/15551231111", ["f" * 100, "l" * 50]
    assert cut_to_fit(sms, "t" * 28, "short", endings) == "short" + "f" * 100
    assert cut_to_fit(sms, "t" * 28, "m" * 200, endings) == "m" * 79 + "…" + "l" * 50
    assert cut_to_fit(sms, "t" * 98, "m" * 200, endings) == "m" * 59 + "…"
