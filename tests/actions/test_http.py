"""`http` steps: what is sent, what is read, and which failures may be repeated."""

import gzip
import json
from base64 import b64encode
from datetime import UTC, datetime
from email import message_from_bytes
from email.policy import HTTP
from urllib.parse import parse_qsl, quote

import pytest
import trustme
from harness import until
from httpx2 import Headers, Response
from services import HANG_UP, SILENCE, Attempts, Reply, closed_port, files_with, problems, serving

from onward.actions.http.replies import retry_after, summary
from onward.definitions.templates.render import TemplateError

AWKWARD = "a/../b?c=d&e#f g+%41\"'é{{ 1+1 }}"


@pytest.fixture
def service():
    with serving() as service:
        yield service


@pytest.fixture
def http(service, tmp_path, monkeypatch):
    return Attempts("http", service.url, tmp_path, monkeypatch)


def test_values_arrive_as_they_are_wherever_they_go(http, service):
    x = "{{ inputs.x }}"
    http(AWKWARD, url=f"{service.url}/{x}/z?s=%7e+1&q={x}", query={"r": x}, headers={"X": x})
    http(AWKWARD, method="post", json={"x": x, "n": "{{ 1 + 1 }}"}, basicAuth={"user": "é"})
    http(AWKWARD, method="PUT", form={"x": [x, "{{ true }}"], "absent": "{{ none }}"})
    first, second, third = service.seen
    encoded = quote(AWKWARD, safe="")
    assert first.target == f"/{encoded}/z?s=%7e+1&q={encoded}&r={encoded}"
    assert first.headers["X"].encode("latin-1").decode() == AWKWARD
    assert (second.method, json.loads(second.body)) == ("POST", {"x": AWKWARD, "n": 2})
    assert second.headers["Authorization"] == f"Basic {b64encode('é:'.encode()).decode()}"
    assert parse_qsl(third.body.decode()) == [("x", AWKWARD), ("x", "true")]
    assert third.headers["Content-Type"] == "application/x-www-form-urlencoded"


@pytest.mark.parametrize(
    ("url", "x", "target"),
    [
        ("{{ inputs.x }}", "URL/a/b?c=%2F\n", "/a/b?c=%2F"),
        ("{{ inputs.x }}/b", "URL/a/", "/a/b"),
        ("{{ inputs.x ~ '/a?b=c' }}", "URL", "/a?b=c"),
        ("{{ inputs.x ~ '/a?b=' ~ ('&' | urlencode) }}", "URL", "/a?b=%26"),
        ("http://{{ inputs.x }}/a", "HOST", "/a"),
        ("URL/a{% if inputs.x %}/{{ inputs.x }}{% endif %}\n", "b c", "/a/b%20c"),
        ("URL/a?b=/{{ inputs.x }}", "", "/a?b=/"),
    ],
)
def test_a_url_may_be_put_together(http, service, url, x, target):
    x = x.replace("URL", service.url).replace("HOST", service.url.removeprefix("http://"))
    http(x, url=url.replace("URL", service.url))
    assert service.targets == [target]


@pytest.mark.parametrize(
    ("keys", "x", "message"),
    [
        ({"url": "URL/a/{{ inputs.x }}/b"}, "..", "url: '..' after"),
        ({"url": "URL/a/{{ inputs.x }}"}, "", "would lead to another path"),
        ({"url": "URL/a/{{ inputs.x }}"}, None, "/a/' is null"),
        ({"url": "URL{{ inputs.x }}"}, "/a", "write {{ first ~ second }}"),
        ({"url": "{{ inputs.x }}"}, "orders", "url: 'orders' is not a valid http://"),
        ({"headers": {"X": "{{ inputs.x }}"}}, "a\r\nB: c", "headers.X: a header cannot hold"),
        ({"query": {"q": "{{ inputs.x }}"}}, {"a": 1}, "query.q: expected text"),
        ({"download": "{{ inputs.x }}"}, "../a", "download: give a name"),
        ({"basicAuth": {"user": "{{ inputs.x }}"}}, "a:b", "basicAuth.user: "),
    ],
)
def test_a_value_that_cannot_stay_text_sends_nothing(http, service, keys, x, message):
    keys = json.loads(json.dumps(keys).replace("URL", service.url))
    assert message in str(http.failure(x, **keys))
    assert service.seen == []


@pytest.mark.parametrize(
    ("content", "headers", "body"),
    [
        (b'\xef\xbb\xbf{"a": 1}', {"Content-Type": "application/problem+json"}, {"a": 1}),
        (
            gzip.compress(b"[1]", mtime=0),
            {"Content-Type": "text/json", "Content-Encoding": "gzip"},
            [1],
        ),
        (b"", {"Content-Type": "application/json"}, None),
        (b"[1]", {}, "[1]"),
        (b"\xe9", {"Content-Type": "text/plain; charset=ISO-8859-1"}, "é"),
        (b"\xc3\xa9", {"Content-Type": "text/plain; charset=unheard-of"}, "é"),
    ],
)
def test_a_body_is_read_as_its_headers_say(http, service, content, headers, body):
    service.script = [Reply(content, 201, headers | {"X-Id": "7"})]
    output = http()
    assert (output["status"], output["headers"]["x-id"], output["body"]) == (201, "7", body)


@pytest.mark.parametrize(
    ("reply", "cause", "message"),
    [
        (HANG_UP, "NoReply", "was sent, but no reply came"),
        (Reply(b"abc", cut_at=1), "NoReply", "answered 200, but its reply broke off"),
        (Reply(b"try\nlater", 503), 503, "answered 503 Service Unavailable: try later"),
        (Reply(b"abc", 500, cut_at=1), 500, "answered 500"),
        (Reply(status=202), 202, "which 'expect' does not list"),
        (Reply(status=307, headers={"Location": "/b"}), 307, "/b; a POST is never redirected"),
        (Reply(b"<p>", headers={"Content-Type": "application/json"}), "BadReply", "is not JSON"),
        (Reply([float("nan")]), "BadReply", "NaN is not a finite number"),
    ],
)
def test_no_failure_after_sending_is_harmless_or_repeated(http, service, reply, cause, message):
    service.script = [reply]
    failure = http.failure(method="POST", expect=200)
    assert message in str(failure)
    assert (failure.causes, failure.is_harmless, len(service.seen)) == ([cause], False, 1)


def test_only_an_attempt_that_never_connected_is_harmless(http, service):
    with closed_port() as url:
        failure = http.failure(method="POST", url=url)
        assert failure.is_harmless and "never connected" in str(failure)
        service.script = [Reply(status=302, headers={"Location": url})]
        assert not http.failure().is_harmless


def test_silence_counts_as_no_reply(http, service, monkeypatch):
    monkeypatch.setattr("onward.definitions.steps.http_base._SILENCE_SECONDS", 0.05)
    service.script = [SILENCE]
    failure = http.failure(method="POST")
    assert "no reply came (timed out)" in str(failure) and not failure.is_harmless


def test_a_certificate_must_be_trusted(http, tmp_path, monkeypatch):
    authority = trustme.CA()
    with serving(authority.issue_cert("127.0.0.1")) as secure:
        failure = http.failure(url=secure.url)
        assert failure.is_harmless and "certificate verify failed" in str(failure)
        authority.cert_pem.write_to_path(tmp_path / "authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        assert http(url=secure.url)["status"] == 200
        assert len(secure.seen) == 1


def test_credentials_stay_at_their_origin(http, service):
    with serving() as other:
        service.script = [
            Reply(status=302, headers={"Location": "/b", "Set-Cookie": "session=1"}),
            Reply(status=301, headers={"Location": f"{other.url}/c"}),
        ]
        other.script = [Reply([1], headers={"Link": '</d>; rel="next"'}), Reply([2])]
        keys = {"headers": {"X-Key": "s", "Accept": "a/b"}, "basicAuth": {"user": "u"}}
        assert http(query={"key": "s"}, paginate={"by": "link"}, **keys)["count"] == 2
    assert [(s.headers["X-Key"], s.headers["Cookie"]) for s in service.seen] == [("s", None)] * 2
    assert other.targets == ["/c", "/d"]
    for seen in other.seen:
        names = {name.lower() for name in seen.headers}
        assert names == {"host", "accept", "accept-encoding", "user-agent"}
        assert seen.headers["Accept"] == "a/b"


def test_redirects_end(http, service):
    service.answer = lambda seen: Reply(status=302, headers={"Location": "/again"})
    assert http(expect=302)["headers"]["location"] == "/again"
    assert "redirects more than 20 times" in str(http.failure())


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "120"}, 120),
        ({"Retry-After": "Thu, 01 Jan 2026 00:01:00 GMT"}, 60),
        ({"Retry-After": "Thu Jan  1 00:01:00 2026", "Date": "Thu, 01 Jan 2026 00:00:50 GMT"}, 10),
        ({"Retry-After": "Wed, 31 Dec 2025 00:00:00 GMT"}, 0),
        ({"Retry-After": "-1"}, None),
        ({"Retry-After": "inf"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_seconds_or_a_date(headers, seconds):
    assert retry_after(Headers(headers), datetime(2026, 1, 1, tzinfo=UTC)) == seconds


def test_a_retry_repeats_only_what_is_allowed(project, service):
    def answer(seen):
        if service.targets.count(seen.target) > 1:
            return Reply({})
        busy = Reply(status=429, headers={"Retry-After": "1"})
        return HANG_UP if seen.target in ("/lost", "/marked") else busy

    def post(id, base=service.url, on=(), **keys):
        retry = {"maxAttempts": 2, "delay": "0", "on": list(on)}
        loop = {"items": [1], "tolerateFailures": 1}  # so that no failure stops the others
        request = {"type": "http", "method": "POST", "url": f"{base}/{id}"}
        return {"id": id, "retry": retry, "forEach": loop, **request, **keys}

    service.answer = answer
    with closed_port() as url:
        steps = [post("refused", url), post("lost"), post("marked", idempotent=True)]
        project.workflow(*steps, post("unlisted"), post("listed", on=[429]))
        project.cli("run", "flow", "--id", "x", code=1)
    items = {s.id.removesuffix("[0]"): s for s in project.api.show("x").steps if "[" in s.id}
    assert {id: (step.status, step.attempts) for id, step in items.items()} == {
        "refused": ("FAILED", 2),
        "lost": ("FAILED", 1),
        "marked": ("COMPLETED", 2),
        "unlisted": ("FAILED", 1),
        "listed": ("COMPLETED", 2),
    }
    assert service.targets == ["/lost", "/marked", "/marked", "/unlisted", "/listed", "/listed"]
    keys = [seen.headers["Idempotency-Key"] for seen in service.seen]
    assert keys == [items[target[1:]].idempotency_key for target in service.targets]
    assert project.events("step.retry")[-1].message.endswith("again in 1s.")


def test_a_post_that_was_cut_off_is_left_in_doubt(project, service):
    service.script = [SILENCE]
    post = {"id": "a", "type": "http", "method": "POST", "url": service.url, "retry": {}}
    project.workflow(post, recovery={"autoResumeOnRestart": True})
    engine = project.start("run", "flow", "--id", "x")
    until(lambda: service.seen)
    engine.kill_everything()
    project.cli("recover")
    assert (project.api.show("x").reason, len(service.seen)) == ("step_not_idempotent", 1)


def test_secrets_reach_the_service_and_not_the_disk(project, service, monkeypatch):
    token = "hush/hush hush+1"
    monkeypatch.setenv("TOKEN", token)
    monkeypatch.setenv("HOOK", f"{service.url}/hush-path/?hush-query")
    service.script = [Reply({"echo": token})]
    service.answer = lambda seen: Reply(b"x" * 880 + token.encode() * 20, 403)
    project.write(
        "workflows/flow.yaml",
        f"""
        name: flow
        secrets: [TOKEN, HOOK]
        steps:
          - id: a
            type: http
            url: "{service.url}/{{{{ secrets.TOKEN }}}}"
            query: {{v: 3.10, n: 010, left: null, t: "{{{{ secrets.TOKEN }}}}"}}
          - {{id: b, type: http, url: "{{{{ secrets.HOOK }}}}", query: {{a: b}}}}
        """,
    )
    assert "GET *** answered 403" in project.cli("run", "flow", code=1).stderr
    encoded = quote(token, safe="")
    assert service.targets == [f"/{encoded}?v=3.10&n=010&t={encoded}", "/hush-path/?hush-query&a=b"]
    assert files_with("hush", project.folder) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"<html>", "Content-Type is not JSON"), (b"x" * 21_000_000, "over the limit of 1 MiB")],
    ids=["text", "large"],
)
def test_a_body_that_is_of_no_use_fails_only_who_uses_it(project, service, content, message):
    service.script = [Reply(content)]
    use = {"id": "b", "run": ["echo", "{{ steps.a.output.body.id }}"]}
    project.workflow({"id": "a", "type": "http", "url": service.url}, use)
    assert message in project.cli("run", "flow", "--id", "x", code=1).stderr
    assert project.statuses() == {"a": "COMPLETED", "b": "FAILED"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": "example.com"}, "url: must start with http://"),
        ({"method": "PSOT"}, "did you mean 'POST'?"),
        ({"json": {}}, "json: a body needs a 'method'"),
        ({"method": "POST", "json": {}, "form": {}}, "either 'json' or 'form'"),
        ({"body": "x"}, "is called 'json' or 'form' here"),
        ({"query": {"a": {"b": 1}}}, "query.a: expected text"),
        ({"headers": {"Idempotency-Key": "1"}}, "from the step's 'idempotencyKey'"),
        ({"headers": {"a b": "1"}}, "is not the name of a header"),
        ({"url": "http://a.test/?k={{ 'a' | urlencode }}"}, "remove '| urlencode'"),
        ({"download": "a\\b"}, "download: give a name"),
        ({"file": "a"}, "file: a body needs a 'method'"),
        ({"method": "PUT", "file": "a", "form": {}}, "either 'file' or 'form'"),
        ({"method": "GET", "files": {"f": "a"}}, "a file is sent once"),
        ({"method": "PUT", "files": {"f": "a"}, "headers": {"content-type": "x"}}, "boundary"),
        ({"succeedIf": "body.ok"}, "it is called reply here"),
        ({"succeedIf": "reply.body == secrets.A"}, "cannot hold a secret"),
        ({"query": {"a": "{{ reply.body }}"}}, "there is no reply here"),
        ({"paginate": {"by": "offset", "param": "o", "next": "n"}}, "'next' has no use"),
        ({"expect": [20]}, "must be from 200 to 599"),
        ({"retry": {"on": ["ConnectError"]}}, "HTTP statuses, NoReply and BadReply"),
        ({"paginate": {"by": "cursor", "param": "c"}}, "'next' must say where"),
        ({"paginate": {"by": "page"}}, "'param' must name"),
        ({"paginate": {"by": "link", "param": "c"}}, "'param' has no use"),
        ({"paginate": {"by": "link"}, "download": "a"}, "either 'paginate' or 'download'"),
    ],
)
def test_validate_names_a_mistake(project, keys, message):
    ((severity, text),) = problems(project, **{"type": "http", "url": "http://a.test"} | keys)
    assert severity == "error" and message in text


def test_validate_warns_of_an_idempotent_post_or_patch(project):
    keys = {"type": "http", "url": "http://a.test", "idempotent": True}
    assert problems(project, method="PUT", **keys) == []
    for method in ("POST", "patch"):
        ((severity, text),) = problems(project, method=method, json={}, **keys)
        assert severity == "warning" and "removes duplicates by their Idempotency-Key" in text


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"method": "POST"}, "headers: {Idempotency-Key: null}"),
        ({"method": "DELETE", "form": {"a": None}}, "may send this DELETE twice"),
        ({"method": "POST", "json": {}}, None),
        ({"method": "POST", "headers": {"idempotency-key": None}}, None),
        ({"method": "PUT", "headers": {"Idempotency-Key": None, "X-Idempotency-Key": 1}}, "twice"),
        ({"paginate": {"by": "page", "param": "offset"}}, "write by: offset"),
        ({"paginate": {"by": "page", "param": "$skip"}}, "write by: offset"),
        ({"paginate": {"by": "offset", "param": "page[number]"}}, "write by: page"),
        ({"paginate": {"by": "offset", "param": "page[offset]"}}, None),
        (
            {
                "method": "POST",
                "json": {"variables": {"after": None}},
                "paginate": {"by": "cursor", "next": "n", "param": "after"},
            },
            "write param: variables.after",
        ),
    ],
)
def test_validate_warns_of_a_request_that_may_go_wrong_unseen(project, keys, warning):
    found = problems(project, type="http", url="http://a.test", **keys)
    assert [(kind, warning in text) for kind, text in found] == [("warning", True)] * bool(warning)


def test_the_key_can_be_left_out(http, service):
    http(method="POST", headers={"idempotency-key": None})
    assert "Idempotency-Key" not in service.seen[0].headers


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ({"ok": False, "error": "no_such_channel"}, "is false"),
        ({"ok": "false"}, "gives neither true nor false"),
        ({"okay": True}, "cannot be worked out"),
    ],
)
def test_succeed_if_judges_a_reply_and_quotes_it(http, service, body, why):
    service.script = [Reply(body), Reply({"ok": True})]
    failure = http.failure(succeedIf="reply.body.ok")
    assert f"answered 200, but succeedIf {why}" in str(failure)
    assert str(failure).endswith(json.dumps(body))
    assert (failure.causes, failure.is_harmless) == (["BadReply"], False)
    assert http(succeedIf="reply.body.ok")["body"] == {"ok": True}


def test_succeed_if_sees_what_the_step_sees(project, service):
    service.answer = lambda seen: Reply({"sum": 6})
    ask = {"type": "http", "url": service.url}
    holds = "reply.body.sum == steps.a.output.body.sum + inputs.n + item"
    loop = {"items": [1, 2], "tolerateFailures": 1}
    steps = {"id": "a", **ask}, {"id": "b", "succeedIf": holds, "forEach": loop, **ask}
    project.workflow(*steps, inputs={"n": {"type": "number", "default": -1}})
    project.api.run("flow", id="x")
    assert [project.statuses()[item] for item in ("b[0]", "b[1]")] == ["COMPLETED", "FAILED"]


@pytest.mark.parametrize(
    ("name", "headers", "kind"),
    [
        ("a.csv", {}, "text/csv"),
        ("a.csv.gz", {}, "application/gzip"),
        ("a", {}, "application/octet-stream"),
        ("a.csv", {"content-type": "text/x-mine"}, "text/x-mine"),
    ],
)
def test_a_file_is_sent_as_the_body(http, service, tmp_path, name, headers, kind):
    (path := tmp_path / name).write_bytes(content := bytes(range(256)) * 1000)
    http(str(path), method="PUT", file="{{ inputs.x }}", headers=headers)
    (seen,) = service.seen
    assert (seen.body, seen.headers.get_all("Content-Type")) == (content, [kind])


def test_files_are_sent_as_parts_of_a_form(http, service, tmp_path):
    paths = [tmp_path / 'é "a"\r\nX: y.pdf', tmp_path / "empty.txt"]
    for path, content in zip(paths, [b"\r\n--\xff", b""], strict=True):
        path.write_bytes(content)
    files = {"doc": "{{ inputs.x }}"}
    http([*map(str, paths)], method="POST", form={"note": 'é "&\r\n', "no": None}, files=files)
    (seen,) = service.seen
    head = f"Content-Type: {seen.headers['Content-Type']}\r\n\r\n".encode()
    parts = [*message_from_bytes(head + seen.body, policy=HTTP).iter_parts()]
    names = [part.get_param("name", header="content-disposition") for part in parts]
    assert names == ["note", "doc", "doc"]
    assert [p.get_payload(decode=True) for p in parts] == ['é "&\r\n'.encode(), b"\r\n--\xff", b""]
    assert [p.get_filename() for p in parts] == [None, "é %22a%22%0D%0AX: y.pdf", "empty.txt"]
    assert parts[1].get_content_type() == "application/pdf"


@pytest.mark.parametrize(
    ("x", "why"),
    [("gone", "No such file"), (".", "not a regular file"), (None, "a path"), ([], "a path")],
)
def test_without_its_file_nothing_is_sent(http, service, x, why):
    failure = http.failure(x, method="POST", files={"f": "{{ inputs.x }}"})
    assert why in str(failure) and failure.is_harmless and service.seen == []


def test_a_null_file_is_not_taken_for_no_body(http):
    with pytest.raises(TemplateError, match="is empty"):
        http(method="PUT", file="{{ inputs.x }}")


def test_a_cookie_is_not_stored():
    reply = Response(200, headers=[("Set-Cookie", "a=1"), ("SET-COOKIE", "b=2"), ("X", "y")])
    assert summary(reply)["headers"] == {"x": "y"}
