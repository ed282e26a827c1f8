"""Pages and downloads, which go on from where an earlier attempt stopped."""

import gzip
import json
import random
from pathlib import Path
from urllib.parse import quote_plus

import pytest
from harness import resuming, until
from services import HANG_UP, SILENCE, Attempts, Reply, files_with, serving

from onward.actions.http.next_page import PageWalk, next_link
from onward.errors import StepFailed

ROWS = [{"id": n, "name": f"é\n{n}"} for n in range(1, 8)]
FILE = random.Random(1).randbytes(200_000)
TAG = {"ETag": '"1"'}
DATE = {"Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
PAGINGS = {
    "header": {"paginate": {"by": "link", "rows": "data"}},
    "link": {"paginate": {"by": "link", "rows": "data", "next": "@odata.nextLink"}},
    "cursor": {"paginate": {"by": "cursor", "rows": "data", "next": "meta.next", "param": "after"}},
    "last id": {
        "paginate": {"by": "cursor", "rows": "data", "next": "data.-1.id", "param": "after"}
    },
    "page": {"paginate": {"by": "page", "rows": "data", "param": "page"}},
    "page from 0": {"paginate": {"by": "page", "rows": "data", "param": "p"}, "query": {"p": "0"}},
    "offset": {"paginate": {"by": "offset", "rows": "data", "param": "after"}},
    "graphql": {
        "paginate": {
            "by": "cursor",
            "rows": "data",
            "next": "meta.next",
            "param": "variables.from",
        },
        "method": "POST",
        "json": {"query": "{}", "variables": {"first": 2}},
    },
    "in the body": {
        "paginate": {"by": "cursor", "rows": "data", "next": "meta.next", "param": "from"},
        "method": "POST",
        "json": {"from": None},
    },
}


def page(seen):
    """Two rows, and every kind of pointer to the next two."""
    asked = {name: int(value) for name, value in seen.query.items() if name != "key"}
    start = asked.get("after", 0) + 2 * (asked.get("page", 1) - 1 + asked.get("p", 0))
    sent = json.loads(seen.body or "{}")
    start += sent.get("variables", sent).get("from", 0)
    end = start + 2 if start + 2 < len(ROWS) else None
    link = end and f"?after={end}&key={quote_plus(seen.query.get('key', ''))}"
    body = {"data": ROWS[start : start + 2], "meta": {"next": end}, "@odata.nextLink": link}
    return Reply(body, headers=link and {"Link": f'</>; rel="first", <{link}>; rel="next"'})


def ranges_of(content, version, most=None):
    def answer(seen):
        if seen.headers["If-Range"] not in version.values():
            return Reply(content, headers=version)
        start = int(seen.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        part = content[start:][:most]
        span = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return Reply(part, 206, version | {"Content-Range": span})

    return answer


def rows_of(output):
    return [json.loads(line) for line in Path(output["file"]).read_text().splitlines()]


@pytest.fixture
def service():
    with serving() as service:
        service.answer = page
        yield service


@pytest.fixture
def http(service, tmp_path, monkeypatch):
    return Attempts("http", f"{service.url}/list", tmp_path, monkeypatch)


def stop_at_page_3(http, service, **keys):
    service.answer = lambda seen: HANG_UP if len(service.seen) == 3 else page(seen)
    assert str(http.failure(**keys)).startswith("page 3 of ")


@pytest.mark.parametrize("kind", PAGINGS)
def test_pages_go_on_from_the_one_that_failed(http, service, kind):
    stop_at_page_3(http, service, **PAGINGS[kind])
    with (http.checkpoint / "data").open("a") as data:
        data.write('{"id": 5}\n{"id"')  # as a crash before the commit leaves it
    output = http(**PAGINGS[kind])
    assert (rows_of(output), output["count"]) == (ROWS, 7)
    keys = [seen.headers["Idempotency-Key"] for seen in service.seen]
    assert keys[:5] == ["k", "k-page-2", "k-page-3", "k-page-3", "k-page-4"]
    assert output["pages"] == len(keys) - 1


@pytest.mark.parametrize("change", ["query", "headers", "data", "progress"])
def test_pages_start_over_if_the_request_or_the_checkpoint_is_another(http, service, change):
    stop_at_page_3(http, service, **PAGINGS["page"])
    keys = {change: {"key": "new"}} if change in ("query", "headers") else {}
    if not keys:
        (http.checkpoint / change).write_text("{")
    assert rows_of(http(**PAGINGS["page"], **keys)) == ROWS
    assert service.seen[3].query["page"] == "1"


def test_a_secret_in_a_link_is_not_in_the_checkpoint(http, service):
    keys = PAGINGS["link"] | {"query": {"key": "hush hush/1"}}
    stop_at_page_3(http, service, **keys)
    assert files_with("hush", http.checkpoint) == []
    assert rows_of(http(**keys)) == ROWS
    assert service.targets[3] == service.targets[2] == "/list?after=4&key=hush+hush%2F1"


@pytest.mark.parametrize(
    ("paginate", "message"),
    [
        ({"by": "page", "param": "typo"}, "has the same rows as the page before"),
        ({"by": "cursor", "param": "typo", "next": "meta.next"}, "leads back to a page"),
        ({"by": "offset", "param": "typo"}, "has the same rows as the page before"),
        ({"by": "link", "maxPages": 3}, "paginate.maxPages: there are more than 3"),
        ({"by": "page", "param": "page", "maxPages": 3}, "there are more than 3"),
        ({"by": "link", "rows": "date"}, "has no 'date'; did you mean 'data'?"),
        ({"by": "link", "rows": None}, "the reply is not a list; it has a list at 'data'"),
        ({"by": "link", "next": "meta.Next"}, "has no 'Next'; did you mean 'next'?"),
        ({"by": "link", "next": "meta.next"}, "paginate.next: expected a link, not 2"),
    ],
)
def test_paging_that_is_wrong_or_endless_fails(http, service, paginate, message):
    assert message in str(http.failure(paginate={"rows": "data"} | paginate))
    assert len(service.seen) <= 4


@pytest.mark.parametrize("kind", ["link", "page"])
def test_as_many_pages_as_the_limit_are_allowed(http, kind):
    assert http(paginate=PAGINGS[kind]["paginate"] | {"maxPages": 4})["count"] == 7


@pytest.mark.parametrize(
    "last",
    [
        Reply({"rows": [], "next": "b"}),
        Reply({"rows": None, "next": ""}),
        Reply({"rows": []}),
        Reply(status=204),
        Reply(b"no more", 404),
    ],
)
def test_an_empty_page_is_not_the_end_but_these_are(http, service, last):
    service.script = [Reply({"rows": [], "next": "a"}), Reply({"rows": [1], "next": "b"}), last]
    paginate = {"by": "cursor", "rows": "rows", "next": "next", "param": "c"}
    assert rows_of(http(paginate=paginate, expect=[200, 204, 404])) == [1]
    assert service.targets == ["/list", "/list?c=a", "/list?c=b"]


def test_offsets_that_are_taken_for_pages_fail(http, service):
    service.answer = lambda seen: Reply(ROWS[int(seen.query["offset"]) :][:3])
    keys = {"query": {"offset": 0}}
    assert "by: offset" in str(http.failure(paginate={"by": "page", "param": "offset"}, **keys))
    assert rows_of(http(paginate={"by": "offset", "param": "offset"}, **keys)) == ROWS


def test_graphql_keeps_its_other_variables(http, service):
    http(**PAGINGS["graphql"])
    sent = [json.loads(seen.body)["variables"] for seen in service.seen[:2]]
    assert (sent, service.targets[1]) == ([{"first": 2}, {"first": 2, "from": 2}], "/list")
    assert rows_of(http(**PAGINGS["graphql"] | {"json": {"query": "{}"}})) == ROWS


TOKENS = {"by": "cursor", "rows": "data", "next": "nextPageToken", "param": "pageToken"}
FIRST = Reply({"data": [1], "nextPageToken": "a", "errors": [], "error": None, "ok": True})


@pytest.mark.parametrize(
    "second",
    [
        {"data": None, "errors": [{"message": "timeout"}]},
        {"data": [2], "errors": [{"message": "some are missing"}]},
        {"data": [], "ok": False},
        {"data": [], "errors": 1},
        {"data": None, "errorCode": 401},
        {"data": [], "Errors": ["busy"]},
        {"data": [], "Success": False},
        {"data": [], "error": {"code": 0, "message": "Timeout"}},
        {"data": [2], "errors": [{"severity": "warning"}, {"severity": "error"}]},
        {"data": [2], "timed_out": True},
        {"data": [2], "has_more": True},
        {"error": {"code": 429}},
        {"message": "slow down"},
        {"code": 429},
        {"data": [], "status": "INVALID_REQUEST"},
        {"result": {"data": [2]}},
    ],
)
def test_a_page_that_may_lack_rows_fails_and_is_asked_for_again(http, service, second):
    service.script = [FIRST, Reply(second), Reply({"data": [2]})]
    failure = http.failure(paginate=TOKENS)
    assert json.dumps(second) in str(failure) and failure.causes == ["BadReply"]
    assert rows_of(http(paginate=TOKENS)) == [1, 2]


@pytest.mark.parametrize(
    "last",
    [
        {"data": [2], "errors": 3},
        {"data": [2], "error": "No error", "errcode": 200},
        {"data": [2], "error": {"code": "ok", "message": "", "log_id": "7f"}},
        {"data": [2], "errors": [{"severity": "WARNING", "message": "v1 is deprecated"}]},
        {"data": [], "error": "No more results"},
        {"data": None, "success": False, "message": "No records found."},
    ],
)
def test_a_harmless_word_of_errors_fails_no_page(http, service, last):
    service.script = [FIRST, Reply(last)]
    assert rows_of(http(paginate=TOKENS)) == [1, *(last["data"] or ())]


def test_a_graphql_error_counts_only_in_the_field_with_the_rows(http, service):
    data, keys = {"orders": [1], "me": None}, {"paginate": {"by": "link", "rows": "data.orders"}}
    service.script = [Reply({"data": data, "errors": [{"path": [at]}]}) for at in data]
    assert "rows may be missing" in str(http.failure(**keys))
    assert rows_of(http(**keys)) == [1]


def test_succeed_if_judges_each_page_instead(http, service):
    last = [Reply({"data": [2], "errors": ["a remark"], "nextPageToken": "b"}), Reply({"id": "7"})]
    service.script = [FIRST, Reply({"data": [], "busy": 1}), *last]
    keys = {"paginate": TOKENS, "succeedIf": "'busy' not in reply.body"}
    assert str(http.failure(**keys)).startswith("page 2 of ")
    assert rows_of(http(**keys)) == [1, 2]


def test_the_rows_of_a_failed_job_are_no_failure(http, service):
    service.script = [Reply({"status": "error", "data": [1]}), Reply({"data": [2], "errors": "a"})]
    assert rows_of(http(paginate=TOKENS)) == [1]
    assert rows_of(http(paginate=TOKENS, succeedIf="true")) == [2]
    service.script = [FIRST, Reply({"message": "slow down"})]
    assert "has no 'data'" in str(http.failure(paginate=TOKENS, succeedIf="true"))


def test_a_list_that_is_counted_is_not_taken_for_empty(http, service):
    service.script = [Reply({"totalSize": 5}), FIRST, Reply({"totalSize": 1})]
    assert "'totalSize' is 5" in str(http.failure(paginate=TOKENS))
    assert rows_of(http(paginate=TOKENS)) == [1]


def test_rows_may_be_called_errors(http, service):
    service.script = [Reply({"errors": [1]})]
    assert rows_of(http(paginate={"by": "link", "rows": "errors"})) == [1]


@pytest.mark.parametrize("empty", [{}, {"resultSizeEstimate": 0}, {"kind": "a#list", "etag": "e"}])
def test_an_empty_page_may_leave_out_its_list(http, service, empty):
    service.script = [Reply(empty | {"nextPageToken": "0"}), FIRST, Reply(empty), Reply(empty)]
    assert rows_of(http(paginate=TOKENS)) == [1]
    assert rows_of(http(paginate=TOKENS)) == []


@pytest.mark.long
def test_an_attempt_that_made_progress_is_not_counted(project, service):
    def answer(seen):
        is_stuck = "stuck" in seen.target and seen.query
        return Reply(status=429) if is_stuck or len(service.seen) % 2 == 0 else page(seen)

    def run(name, most):
        service.seen.clear()
        retry = {"maxAttempts": most, "delay": "0", "on": 429}
        keys = {"type": "http", "url": f"{service.url}/{name}", "retry": retry}
        project.workflow({"id": "a", **keys, **PAGINGS["cursor"]})
        (step,) = project.api.run("flow").steps
        return step.status, step.attempts

    service.answer = answer
    assert run("list", 2) == ("COMPLETED", 4)
    assert run("stuck", 2) == ("FAILED", 3)
    assert run("list", 1) == ("FAILED", 1)


def test_a_later_attempt_makes_progress_only_if_checkpoints_last(http, service, monkeypatch):
    monkeypatch.setenv("ONWARD_ATTEMPT", "2")
    busy = Reply(status=429)
    service.script = [FIRST, busy, busy, FIRST, busy]
    assert not http.failure(paginate=TOKENS)._made_progress
    for file in http.checkpoint.iterdir():
        file.unlink()
    assert [http.failure(paginate=TOKENS)._made_progress for _ in "12"] == [False, True]


def test_a_download_that_starts_over_makes_no_progress(http, service):
    rest = Reply(b"data", 206, TAG | {"Content-Range": "bytes 4-7/8"}, cut_at=1)
    whole = Reply(b"old data", headers=TAG, cut_at=4)
    service.script = [whole, rest._replace(cut_at=0), rest, whole._replace(cut_at=0), whole]
    made = [http.failure(download="f")._made_progress for _ in "12345"]
    assert made == [True, False, True, False, False]


PACKED = gzip.compress(FILE, mtime=0)


@pytest.mark.parametrize(
    ("name", "sent", "encoding", "saved"),
    [
        ("x.csv.gz", PACKED, "gzip", PACKED),
        ("x.TGZ", PACKED, "x-gzip", PACKED),
        ("x.csv.gz", PACKED, "identity", PACKED),
        ("x.csv.gz", gzip.compress(PACKED), "gzip", PACKED),
        ("x.csv", PACKED, "gzip", FILE),
        ("x.csv", PACKED, "x-gzip", FILE),
        ("x.csv", FILE, "utf-8", FILE),
        ("x.csv.zst", FILE, "zstd", FILE),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_download_has_the_bytes_that_its_name_promises(
    http, service, name, sent, encoding, saved
):
    service.script = [Reply(sent, headers={"Content-Encoding": encoding})]
    assert Path(http(download=name)["file"]).read_bytes() == saved


def test_a_download_that_is_not_what_its_name_says_fails(http, service):
    service.script = [Reply(b"Sign in"), Reply(b"a", headers={"Content-Encoding": "br"})]
    assert "is a name for gzip" in str(http.failure(download="x.gz"))
    assert service.seen[0].headers["Accept-Encoding"] == "gzip"
    assert "end the name in .br" in str(http.failure(download="x.csv"))
    wanted = "reply.headers['content-type'] == 'text/csv'"
    assert "succeedIf is false" in str(http.failure(download="x.csv", succeedIf=wanted))


def test_a_page_must_be_json_of_a_bounded_size(http, service):
    service.script = [Reply(b"<html>Sign in"), Reply(b" " * 20_000_001)]
    assert "(text/plain) is not JSON" in str(http.failure(**PAGINGS["page"]))
    assert "over the limit of 20 MB" in str(http.failure(**PAGINGS["page"]))


def test_a_post_follows_no_link_to_another_origin(http, service):
    with serving() as other:
        service.script = [Reply([1], headers={"Link": f"<{other.url}>; rel=next"})]
        failure = http.failure(method="POST", json={"token": "s"}, paginate={"by": "link"})
    assert "a POST does not follow a link" in str(failure) and other.seen == []


@pytest.mark.parametrize(
    ("header", "link"),
    [
        ('<a>; rel="prev", <b?c=1,2;3>; REL=Next', "b?c=1,2;3"),
        ('<a>; title="x, y=z; rel=next"; rel=last, <b>; title="="; rel="last next"', "b"),
        ('<a>; rel="next-archive"', None),
    ],
)
def test_the_next_link_is_found_in_a_header(header, link):
    assert next_link(header) == link


@pytest.mark.parametrize(("version", "most"), [(TAG, None), (DATE, None), (TAG, 60_000)])
def test_a_download_asks_only_for_the_rest(http, service, version, most):
    service.script = [Reply(FILE, headers=version, cut_at=70_000)]
    service.answer = ranges_of(FILE, version, most)
    assert http.failure(download="f").causes == ["NoReply"]
    output = http(download="f")
    assert (output["status"], output["bytes"]) == (200, len(FILE))
    assert Path(output["file"]).read_bytes() == FILE
    starts = [70_000, 130_000, 190_000] if most else [70_000]
    assert [seen.headers["Range"] for seen in service.seen[1:]] == [f"bytes={n}-" for n in starts]


@pytest.mark.parametrize(
    "reply",
    [
        Reply(b"new file", headers={"ETag": '"2"'}),
        Reply(b"file", 206, {"ETag": '"2"', "Content-Range": "bytes 4-7/8"}),
        Reply(b"ile", 206, TAG | {"Content-Range": "bytes 5-7/8"}),
        Reply(b"", 206, TAG | {"Content-Range": "bytes 4-7/8"}),
        Reply(status=416),
    ],
    ids=["changed", "ignores If-Range", "another range", "no progress", "no such range"],
)
def test_a_download_never_mixes_two_files(http, service, reply):
    service.script = [Reply(b"old data", headers=TAG, cut_at=4), reply, Reply(b"new file")]
    http.failure(download="f")
    assert Path(http(download="f")["file"]).read_bytes() == b"new file"


@pytest.mark.parametrize(
    "headers",
    [
        {},
        DATE | {"ETag": 'W/"1"'},
        {"Last-Modified": "Fri, 01 Jan 2100 00:00:00 GMT"},
        TAG | {"Content-Encoding": "gzip"},
    ],
)
def test_a_download_without_a_sure_version_starts_over(http, service, headers):
    content = gzip.compress(FILE) if "Content-Encoding" in headers else FILE
    service.script = [Reply(content, headers=headers, cut_at=cut) for cut in (70_000, None)]
    http.failure(download="f")
    assert Path(http(download="f")["file"]).read_bytes() == FILE
    assert service.seen[1].headers["Range"] is None


def test_an_error_page_is_not_the_download(http, service):
    service.script = [Reply(b"gone", 404)]
    assert http(download="f", expect=[200, 404])["file"] is None
    assert list(http.artifacts.iterdir()) == []


def test_both_go_on_after_a_kill(project, service):
    large = FILE * 30
    with serving() as files:
        service.answer = lambda seen: SILENCE if len(service.seen) == 3 else page(seen)
        files.script = [Reply(large, headers=TAG, cut_at=5_000_000, hangs=True)]
        files.answer = ranges_of(large, TAG)
        marked = {"type": "http", "idempotent": True, "dependsOn": []}
        project.workflow(
            {"id": "list", "url": service.url, **PAGINGS["cursor"], **marked},
            {"id": "file", "url": files.url, "download": "large.bin", **marked},
            recovery=resuming(),
        )
        engine = project.start("run", "flow", "--id", "x")
        until(lambda: len(service.seen) == 3)
        until(lambda: len(list(project.folder.glob(".onward/*/*/checkpoint*/progress"))) == 2)
        engine.kill_everything()
        project.cli("recover")
    listing, file = project.api.show("x").steps
    assert rows_of(listing.output) == ROWS
    assert service.targets == ["/", "/?after=2", "/?after=4", "/?after=4", "/?after=6"]
    assert Path(file.output["file"]).read_bytes() == large
    assert 4 << 20 <= int(files.seen[1].headers["Range"][6:-1]) <= 5_000_000


@pytest.mark.parametrize(
    ("path", "meta", "is_wrong"),
    [
        ("meta.cursor", {"next_cursor": "c"}, True),
        ("meta.after", {"hasNext": True}, True),
        ("meta.ofset", {"offset": 20}, True),
        ("meta.cursor", {"next_cursor": None, "has_next": False}, False),
        ("meta.next_page", {"per_page": 20, "page": 1, "prev_cursor": "c"}, False),
        ("meta.nextPageToken", {"nextSyncToken": "t", "cursors": {"after": "c"}}, False),
    ],
)
def test_a_first_page_without_next_is_the_last_unless_it_leads_on(path, meta, is_wrong):
    def after(is_first):
        return PageWalk("cursor", None, path, "c", 9).after(
            None, {"meta": meta}, None, "", is_first
        )

    assert after(is_first=False) is None
    if is_wrong:
        with pytest.raises(StepFailed, match=f"did you mean '{next(iter(meta))}'"):
            after(is_first=True)
    else:
        assert after(is_first=True) is None
