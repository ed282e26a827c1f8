"""Stores whose conditional writes do not work. They are stand-ins, since SeaweedFS's do."""

import hashlib
import os
import re
import time

import pytest
from harness import step
from s3_server import CREDENTIALS
from services import Reply, serving
from site_of_assets import asset

from onward.core.bucket import Bucket
from onward.errors import BucketRefused, BucketUnavailable


class Store:
    def __init__(self, service):
        self.objects, self.ignores, self.status, self.is_sent_twice = {}, "", None, False
        self.backend = {"type": "s3", "bucket": "b", "endpoint": service.url}
        self.service, service.answer = service, self.answer

    def answer(self, seen):
        if "list-type" in seen.query:
            return Reply(b"<ListBucketResult/>")
        if seen.method == "POST":
            for key in (keys := re.findall(r"<Key>(.*?)</Key>", seen.body.decode())):
                self.objects.pop(f"/b/{key}", None)
            deleted = "".join(f"<Deleted><Key>{key}</Key></Deleted>" for key in keys)
            return Reply(f"<DeleteResult>{deleted}</DeleteResult>".encode())
        if seen.method == "PUT":
            return [self._put(seen) for _ in range(1 + self.is_sent_twice)][-1]
        if seen.target not in self.objects:
            return Reply(status=404)
        return Reply(self.objects[seen.target], headers=self._headers(seen.target))

    def _put(self, seen):
        tag = self._headers(seen.target)["ETag"] if seen.target in self.objects else None
        holds = {"If-None-Match": tag is None, "If-Match": seen.headers["If-Match"] == tag}
        stated = [name for name in holds if name in seen.headers and name != self.ignores]
        if stated and (self.status or not holds[stated[0]]):
            return Reply(status=self.status or 412)
        self.objects[seen.target] = seen.body
        return Reply(headers=self._headers(seen.target))

    def _headers(self, target):
        tag = hashlib.md5(self.objects[target]).hexdigest()
        return {"ETag": f'"{tag}"', "Last-Modified": "Sun, 01 Mar 2026 00:00:00 GMT"}


@pytest.fixture
def store(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    with serving() as service:
        yield Store(service)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"ignores": "If-None-Match"}, "ignores If-None-Match"),
        ({"ignores": "If-Match"}, "ignores If-Match"),
        ({"status": 501}, "answers 501"),
        ({"status": 412}, "refuses to create"),
    ],
)
def test_each_fault_is_named(store, fault, said):
    vars(store).update(fault)
    with pytest.raises(BucketRefused, match=said):
        Bucket(**store.backend).verify_conditions()
    assert store.objects == {}


def test_neither_a_lost_answer_nor_an_outage_is_taken_for_a_fault(store):
    store.is_sent_twice = True
    Bucket(**store.backend).verify_conditions()
    store.status = 503
    with pytest.raises(BucketUnavailable):
        Bucket(**store.backend).verify_conditions()


@pytest.mark.long
def test_a_store_may_take_only_one_write_a_second_to_a_key(store):
    written_at = {}

    def answer(seen):
        if seen.method == "PUT":
            if time.monotonic() < written_at.get(seen.target, 0) + 1:
                return Reply(status=429)
            written_at[seen.target] = time.monotonic()
        return store.answer(seen)

    store.service.answer = answer
    Bucket(**store.backend).verify_conditions()
    assert store.objects == {}
    store.ignores = "If-Match"
    with pytest.raises(BucketRefused, match="ignores If-Match"):
        Bucket(**store.backend).verify_conditions()


@pytest.mark.long
@pytest.mark.parametrize("fault", [{"ignores": "If-None-Match"}, {"status": 501}])
def test_assets_are_refused_and_workflows_are_not(project, site, store, fault):
    vars(store).update(fault)
    site.declare(asset("a"), backend=store.backend)
    for words in (("assets", "reconcile"), ("serve", "--port", "0")):
        assert "use a store with conditional writes" in project.cli(*words, code=2).stderr
    assert (site.trace, store.objects) == ([], {})

    database = {"type": "sqlite", "path": "a.db"}
    connection = {"kind": "Connection", "metadata": {"name": "db"}, "spec": database}
    site.declare(connection, backend=store.backend)
    project.workflow(step("a"))
    project.serve()
    project.cli("run", "flow", "--id", "x", "--detach")
    project.reach("COMPLETED")


@pytest.mark.parametrize("name", ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"])
def test_the_settings_win_over_the_environment(store, monkeypatch, name):
    others = {"AWS_BUCKET": "other", "AWS_REGION": "other", "AWS_CONDITIONAL_PUT": "disabled"}
    with serving() as elsewhere:
        for variable, value in {name: elsewhere.url, "AWS_ALLOW_HTTP": "false", **others}.items():
            monkeypatch.setenv(variable, value)
        assert Bucket(**store.backend, region="here").put_if("key", b"1", None)
    assert (elsewhere.seen, store.objects) == ([], {"/b/key": b"1"})
    assert "/here/s3/" in store.service.seen[0].headers["Authorization"]
