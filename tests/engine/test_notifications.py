"""Notifications, from the event to a real mail or web server."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
import yaml
from harness import approval, kill, processes_tagged, step, until
from receivers import receiving_mail

from onward.core.channels import NotSent, send
from onward.engine.workspace import Workspace
from onward.errors import Refused

TELEGRAM_TOKEN = "123456789:TelegramSecret_abcdefghijklmnopqrstu"
SLACK_TOKEN = "xoxb-1234-1234-slacksecret"
FEISHU_TOKEN = "feishu-secret-0123"

pytestmark = [pytest.mark.both_ledgers, pytest.mark.usefixtures("web")]


def configure(project, web, *names, **notify):
    """Each name is a channel that posts JSON to the path of that name."""
    channels = {name: {"url": f"json://{web.address}/{name}"} for name in names}
    notify["channels"] = channels | notify.get("channels", {})
    settings = {"publicUrl": "https://onward.example/", "notify": notify}
    project.write("onward.yaml", yaml.safe_dump(settings))


def fail(project, id="x", **options):
    project.workflow({"id": "a", "run": "exit 7"})
    return project.api.run("flow", id=id, **options)


def backlogs(project):
    with Workspace(project.folder).open(record_orphans=False) as services:
        return {backlog.channel: backlog for backlog in services.ledger.notifications.backlogs()}


def couriers():
    found = []
    for process in processes_tagged(os.environ["TEST_TAG"]):
        try:
            found += [process] if "onward.engine.notifications.courier" in process.cmdline() else []
        except psutil.Error:
            continue
    return found


def links(web, path):
    return [letter["message"].rpartition("/")[2] for letter in web.taken(path)]


def test_a_channel_can_ask_to_hear_only_of_what_does_not_resume(project, web):
    pager = {"url": f"json://{web.address}/pager", "events": "execution.auto_resume.skipped"}
    configure(project, web, channels={"pager": pager})
    project.workflow(step("a"))
    project.crash_in("a")
    project.api.recover()
    (letter,) = until(lambda: web.taken("/pager"), "the letter")
    assert "Not resumed, because" in letter["message"]


def test_mail_is_sent_without_a_server_and_its_password_stays_out_of_sight(
    project, web, monkeypatch
):
    monkeypatch.setenv("SMTP_PASSWORD", "mail-secret")
    project.workflow({"id": "a", "run": "env; exit 7"}, name="größe")
    with receiving_mail() as mailbox:
        url = f"mailto://me:${{SMTP_PASSWORD}}@127.0.0.1:{mailbox.port}"
        url += "?from=onward@example.com&to=ops@example.com"
        configure(project, web, channels={"mail": {"url": url}})
        project.cli("run", "größe", "--id", "x", code=1)
        until(lambda: not backlogs(project), "the outbox to empty")
    (letter,) = mailbox.letters
    assert mailbox.logins == [("me", "mail-secret")]
    assert letter["To"] == "ops@example.com"
    assert letter["Subject"] == "Onward: größe: execution failed"
    text = letter.get_body(["plain"]).get_content()
    assert project.api.inbox()[0].message in text
    assert f"Reason: {project.api.show('x').reason}" in text
    assert "https://onward.example/executions/x" in text
    state = b"".join(f.read_bytes() for f in project.folder.glob(".onward/**/*") if f.is_file())
    assert b"TEST_TAG=" in state
    assert b"mail-secret" not in state


def test_chat_channels_get_the_reason_and_link_and_nobody_is_mentioned(project, web, monkeypatch):
    monkeypatch.setenv("SLACK_BOT_TOKEN", SLACK_TOKEN)
    urls = {
        "telegram": f"tgram://{TELEGRAM_TOKEN}/-100123",
        "feishu": f"feishu://{FEISHU_TOKEN}",
        "hook": "https://hooks.slack.com/services/T000/B000/XXXX",
        "discord": f"discord://{'1' * 24}/{'t' * 64}",
    }
    channels = {name: {"url": url} for name, url in urls.items()}
    configure(project, web, slack={"channel": "#data-alerts"}, channels=channels)
    mentions = ["<!channel>", "<@U123>", "@someone", "x@everyone", '<at user_id="all">']
    project.workflow(approval("ok", message=f"Is 1 < 2 & <b>so</b>? {' '.join(mentions)}"))
    project.cli("run", "flow", "--id", "x", code=3)
    until(lambda: not backlogs(project), "the outbox to empty")
    sent = {request.host: request for request in web.requests}
    assert len(sent) == len(web.requests) == 5
    slack, telegram, feishu = sent["slack.com"], sent["api.telegram.org"], sent["open.feishu.cn"]
    assert (slack.path, slack.json["channel"]) == ("/api/chat.postMessage", "#data-alerts")
    assert slack.headers["Authorization"] == f"Bearer {SLACK_TOKEN}"
    assert (telegram.path, telegram.json["chat_id"]) == (
        f"/bot{TELEGRAM_TOKEN}/sendMessage",
        -100123,
    )
    assert feishu.path == f"/open-apis/bot/v2/hook/{FEISHU_TOKEN}/"
    escaped = "Is 1 &lt; 2 &amp; &lt;b&gt;so&lt;/b&gt;?"
    for text, question in [
        (slack.json["attachments"][0]["text"], escaped),
        (sent["hooks.slack.com"].json["attachments"][0]["text"], escaped),
        (telegram.json["text"], escaped),
        (feishu.json["content"]["text"], "Is 1 < 2 & <b>so</b>?"),
        (sent["discord.com"].json["content"], r"Is 1 < 2 & <b\>so</b\>?"),
    ]:
        assert question in text
        assert "Reason: manual_approval" in text.replace("\\", "")
        assert "https://onward.example/executions/x" in text
        assert [m for m in ("<!", "<@", "@someone", "@everyone", "<at") if m in text] == []


def test_slack_takes_a_channels_id_and_says_why_it_refuses(project, web, monkeypatch):
    monkeypatch.setenv("SLACK_BOT_TOKEN", SLACK_TOKEN)
    project.write("nagi.yaml", "notify: {slack: {channel: C0123456789}}")
    web.answer = lambda path, body: (200, '{"ok":false,"error":"not_in_channel"}')
    fail(project)
    (event,) = until(lambda: project.api.audit(type="channel.failed"), "the failure")
    assert web.requests[0].json["channel"] == "C0123456789"
    assert "not_in_channel" in event.message


def test_each_event_goes_to_the_channels_that_chose_it(project, web):
    chosen = {"failures": "execution.failed", "asks": ["approval.requested", "schedule.missed"]}
    channels = {n: {"url": f"json://{web.address}/{n}", "events": e} for n, e in chosen.items()}
    configure(project, web, "all", channels=channels)
    fail(project, "failed")
    project.workflow(approval("ok"), name="asking")
    project.api.run("asking", id="asked")
    until(lambda: project.api.list() and not backlogs(project), "the outbox to empty")
    assert links(web, "/all") == ["failed", "asked"]
    assert (links(web, "/failures"), links(web, "/asks")) == (["failed"], ["asked"])


def test_a_dead_channel_is_reported_once_and_loses_nothing(project, web):
    configure(project, web, "dead", "live")
    web.answer = lambda path, body: (503, "") if path == "/dead" else None
    project.serve()
    for id in "xy":
        fail(project, id, detach=True)
        project.reach("FAILED", id)
    until(lambda: len(web.taken("/live")) == 3, "both, and word of the dead one")
    assert "503" in backlogs(project)["dead"].error
    web.answer = lambda path, body: None
    fail(project, "z", detach=True)
    until(lambda: len(web.taken("/dead")) == 3 and not backlogs(project), "the backlog")
    assert sorted(links(web, "/dead")) == ["x", "y", "z"]
    assert sorted(links(web, "/live")) == ["inbox", "x", "y", "z"]


def test_a_hung_channel_holds_up_nothing_and_a_crash_in_mid_send_loses_nothing(project, web):
    configure(project, web, "hung", "live")
    web.answer = lambda path, body: web.TRICKLE if path == "/hung" else None
    server = project.serve()
    fail(project, detach=True)
    until(lambda: len(web.requests) == 2, "both to be tried")
    fail(project, "y", detach=True)
    until(lambda: links(web, "/live") == ["x", "y"], "the other channel")
    server.kill_everything()
    kill(couriers())
    web.answer = lambda path, body: None
    project.serve()
    until(lambda: not backlogs(project), "the outbox to empty")
    assert sorted(links(web, "/hung")) == ["x", "y"]


def test_a_message_that_is_refused_holds_up_no_other(project, web):
    configure(project, web, "picky")
    web.answer = lambda path, body: (400, "") if body["message"].endswith("/x") else None
    fail(project, "x")
    fail(project, "y")
    until(lambda: links(web, "/picky") == ["y"] and backlogs(project)["picky"].size == 1, "y")
    assert len(project.api.audit(type="channel.failed")) == 1


def test_a_server_that_is_stopped_tells_of_what_it_interrupts(project, web):
    settings = {"terminationGracePeriodSeconds": 0}
    settings["notify"] = {"channels": {"all": {"url": f"json://{web.address}/all"}}}
    project.write("onward.yaml", yaml.safe_dump(settings))
    project.workflow(step("a"))
    project.api.run("flow", id="x", detach=True)
    server = project.run_into("a", command=["serve"])
    server.send(signal.SIGTERM)
    assert server.code == 0
    (letter,) = until(lambda: web.taken("/all"), "the notification")
    assert letter["title"] == "Onward: flow: execution interrupted"
    assert "Reason: engine_stopped" in letter["message"]
    assert letter["message"].endswith(f"{server.address}/executions/x")


@pytest.mark.sqlite
def test_a_failure_is_explained_without_the_secret(project, web, monkeypatch):
    monkeypatch.setenv("TELEGRAM_URL", f"tgram://{TELEGRAM_TOKEN}/-100123")
    urls = {"echo": "${TELEGRAM_URL}", "unset": "json://${NOT_SET}", "odd": "nothing://hunter2"}
    events = ["execution.failed"]
    configure(project, web, channels={n: {"url": u, "events": events} for n, u in urls.items()})
    web.answer = lambda path, body: (404, f'{{"description": "No {path} here"}}')
    fail(project)
    until(lambda: len(project.api.audit(type="channel.failed")) == 3, "three failures")
    errors = {name: backlog.error for name, backlog in backlogs(project).items()}
    assert "sendMessage here" in errors["echo"]
    assert "${NOT_SET} is not set" in errors["unset"]
    assert "not one that Apprise understands" in errors["odd"]
    ledger = b"".join(file.read_bytes() for file in project.folder.glob(".onward/ledger.db*l"))
    ledger += (project.folder / ".onward/ledger.db").read_bytes()
    assert b"TelegramSecret" not in ledger
    assert b"hunter2" not in ledger


@pytest.mark.sqlite
def test_the_courier_gives_up_on_a_reply_that_never_ends_and_exits(project, web):
    configure(project, web, "hung")
    web.answer = lambda path, body: web.TRICKLE
    with Workspace(project.folder).open(create=True) as services:
        services.ledger.database.run(
            "INSERT INTO notifications (at, type, message) VALUES (0, 'execution.failed', '');"
            " INSERT INTO outbox (notification, channel, tries, due_at) VALUES (1, 'hung', 0, 9e9)"
        )
    impatient = """if True:
        from pathlib import Path
        from onward.engine.notifications import courier
        from onward.definitions.settings.model import read_settings

        courier._PATIENCE_SECONDS = 2
        courier.connect(".onward/ledger.db", 1).run("UPDATE outbox SET due_at = 0")
        courier.main(".onward/ledger.db", read_settings(Path()).notify, "")
    """
    subprocess.run([sys.executable, "-c", impatient], cwd=project.folder, check=True, timeout=60)
    assert backlogs(project)["hung"].error == "it did not answer within 2 s"


def test_a_fault_in_apprise_is_a_failure_like_any_other(web, monkeypatch):
    monkeypatch.setattr("apprise.Apprise.notify", lambda *_, **__: {}["secret"])
    with pytest.raises(NotSent, match=r"^Apprise raised KeyError$"):
        send(f"json://{web.address}", "title", "body", 60)


@pytest.mark.parametrize(
    ("channel", "said"),
    [
        ("{url: 'json://a', events: [execution.faild]}", "did you mean 'execution.failed'"),
        ("{url: ops@example.com}", "give an Apprise URL"),
    ],
)
def test_a_bad_channel_is_explained(project, channel, said):
    project.write("onward.yaml", f"notify:\n  channels:\n    ops: {channel}")
    with pytest.raises(Refused, match=f"onward.yaml:3.*{said}"):
        project.api.list()
