"""`notify` steps, sent to mail and web servers on loopback."""

import base64

import pytest
import yaml
from acting import Actor
from harness import resuming, until
from markdown_it import MarkdownIt
from receivers import receiving_mail

DISCORD = f"discord://{'1' * 24}/{'t' * 64}"
SLACK_HOOK = "https://hooks.slack.com/services/T000/B000/XXXX"
LOUD = "*a* [b](https://c.example) <b>d</b> <!channel> @all /@channel @**all** `e`"

pytestmark = pytest.mark.usefixtures("web")


@pytest.fixture
def act(project, monkeypatch):
    return Actor(project, monkeypatch)


def configure(project, **urls):
    channels = {name: {"url": url, "events": []} for name, url in urls.items()}
    project.write("onward.yaml", yaml.safe_dump({"notify": {"channels": channels}}))


def test_it_sends_to_a_channel_or_a_secret_url_and_stores_neither(project, web, monkeypatch):
    monkeypatch.setenv("SMTP_PASSWORD", "mail-secret")
    monkeypatch.setenv("CHAT_URL", f"json://{web.address}/path-secret")
    web.answer = lambda path, body: (403, f"no such hook: {path}")
    note = {"type": "notify", "title": "Größe\nBcc: x@example.com", "body": "{{ inputs.text }}"}
    project.workflow(
        {"id": "csv", "type": "report", "rows": [{"a": 1}], "saveAs": "día 1.csv"},
        {"id": "mail", "channel": "mail", "attach": "{{ steps.csv.output.file }}", **note},
        {"id": "env", "run": "env"},
        {"id": "chat", "url": "{{ secrets.CHAT_URL }}", **note},
        secrets=["CHAT_URL"],
        inputs={"text": {"default": "<b>${SMTP_PASSWORD}</b> @all"}},
    )
    with receiving_mail() as mailbox:
        url = f"mailto://me:${{SMTP_PASSWORD}}@127.0.0.1:{mailbox.port}"
        configure(project, mail=f"{url}?from=onward@example.com&to=ops@example.com")
        steps = project.cli("run", "flow", "--json", code=1).json["steps"]
    (letter,) = mailbox.letters
    assert mailbox.logins == [("me", "mail-secret")]
    assert letter["Subject"].startswith("Größe") and letter["Bcc"] is None
    assert letter.get_body(["plain"]).get_content().strip() == "<b>${SMTP_PASSWORD}</b> @all"
    assert letter.get_body(["html"]) is None
    (file,) = letter.iter_attachments()
    assert file.get_filename() == "día 1.csv"
    assert file.get_payload(decode=True) == "\ufeffa\r\n1\r\n".encode()
    assert steps[1]["output"] == {"attached": ["día 1.csv"]}
    assert [request.path for request in web.requests] == ["/path-secret"]
    assert "may not have arrived" in steps[3]["error"] and "403" in steps[3]["error"]
    state = b"".join(f.read_bytes() for f in project.folder.glob(".onward/**/*") if f.is_file())
    assert b"TEST_TAG=" in state
    assert b"mail-secret" not in state and b"path-secret" not in state


def test_a_message_in_doubt_is_not_sent_again(project, web):
    web.answer = lambda path, body: web.TRICKLE
    note = {"id": "a", "type": "notify", "url": f"json://{web.address}/a", "body": "b"}
    project.workflow(note | {"retry": {"delay": 0}}, recovery=resuming("RESUME_UNLESS_IN_DOUBT"))
    engine = project.start("run", "flow", "--id", "x")
    until(lambda: web.requests, "the message")
    engine.kill_everything()
    assert project.cli("run", "flow", "--id", "x", "--json", code=3).json["reason"] == (
        "step_not_idempotent"
    )
    assert len(web.requests) == 1


def test_a_refusal_is_tried_once_whatever_the_url_says(act, web):
    web.answer = lambda path, body: (503, "")
    failure = act.failure("notify", url=f"json://{web.address}/a?retry=3&optional=yes", body="b")
    assert not failure.is_harmless
    assert len(web.requests) == 1


def test_text_is_no_mention_and_no_markup(act, web):
    def sent(url):
        act("notify", url=url, title=LOUD, body=LOUD)
        return web.requests[-1].json

    pages = [
        sent(DISCORD)["content"],
        sent(f"{DISCORD}?format=markdown")["embeds"][0]["description"],
        sent(f"mmost://{web.address}/token")["text"],
    ]
    for page in pages:
        (inline,) = [block for block in MarkdownIt().parse(page) if block.children]
        assert {token.type for token in inline.children} <= {"text", "softbreak"}
        assert inline.children[-1].content.replace("\u2060", "") == LOUD
    slack, telegram = sent(SLACK_HOOK), sent("tgram://123456:abcdefgh/-100123")["text"]
    (slack_text,) = {slack["attachments"][0][part] for part in ("title", "text")}
    assert slack["mrkdwn"] is False
    assert "&lt;b&gt;d" in slack_text and telegram.count("&lt;b&gt;d") == 2
    for text in [*pages, slack_text, telegram]:
        assert [m for m in ("<!c", "@all", "@channel", "@*", "](") if m in text] == []


def test_files_go_only_where_the_channel_takes_them(act, web, capsys):
    names = ["$HOME?name=b.txt", "~"]
    for name in names:
        act.project.write(name, name)
    attach = f"{{{{ {names} }}}}"
    assert act("notify", url=f"json://{web.address}/a", body="b", attach=attach) == {
        "attached": names
    }
    files = web.requests[0].json["attachments"]
    assert {f["filename"]: base64.b64decode(f["base64"]).decode() for f in files} == {
        name: name for name in names
    }
    assert act("notify", url=SLACK_HOOK, body="b", attach=names) == {"attached": []}
    assert "takes no attachments" in capsys.readouterr().out
    assert len(web.requests) == 2


def test_what_cannot_be_sent_is_harmless(act, web):
    def why(**keys):
        return act.refusal("notify", **{"body": "b", **keys})

    configure(act.project, chat=f"json://{web.address}/a", unset="json://${NOT_SET}")
    assert why(channel="chta") == "channel: unknown channel 'chta'; did you mean 'chat'?"
    assert why(channel="unset") == "channel: ${NOT_SET} is not set in the environment"
    assert why(url="nothing://secret") == "url: its URL is not one that Apprise understands"
    assert why(channel="chat", body="{{ ' ' }}") == "body: it is empty"
    assert "this channel takes 2,000" in why(url=DISCORD, body="x" * 2001)
    assert "it has 2,002 characters" in why(url=DISCORD, body="*" * 1001)
    assert "cannot be part of a host's name" in why(url="json://{{ 'a/b' }}")
    for path in ("none.txt", "workflows", f"http://{web.address}/file"):
        assert f"'{path}' is not a file on this host" in why(channel="chat", attach=path)
    assert web.requests == []


def test_validate_wants_one_address_and_explains_the_mark(act):
    configure(act.project, a="json://a")
    for keys in ({}, {"channel": "a", "url": "json://a"}):
        assert "give either 'channel'" in act.problems("notify", body="b", **keys)[0][1]
    assert act.problems("notify", channel="a", body="b") == []
    ((severity, message),) = act.problems("notify", channel="a", body="b", idempotent=True)
    assert severity == "warning" and "removes duplicates" in message


def test_a_value_in_the_url_stays_a_value(act, web):
    value = "Ann&method=DELETE;:x=1#@/?"
    inserted = f"{{{{ {value!r} }}}}"
    act("notify", url=f"json://{web.address}/a?:who={inserted}", body="b")
    assert web.requests[0].json["who"] == value
    with receiving_mail() as mailbox:
        host = f"127.0.0.1:{mailbox.port}"
        act("notify", url=f"mailto://me:{inserted}@{host}?from=a@example.com", body="b")
    assert mailbox.logins == [("me", value)]
    ((_, message),) = act.problems("notify", url="json://a/{{ inputs.x | urlencode }}", body="b")
    assert "remove '| urlencode'" in message
