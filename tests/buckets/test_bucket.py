"""The bucket's own calls, against a real S3 server."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from s3_server import CREDENTIALS

from onward.core.bucket import Bucket
from onward.errors import BucketRefused, BucketUnavailable, NotFound


def test_odd_names_and_large_files_come_back_as_they_were(s3, tmp_path):
    bucket = Bucket(**s3.backend())
    names = ["a b+c", "%41=41", "é/日本", "q?#[0]*~", "line\nbreak\\", "../x", "\udcff"]
    for name in names:
        bucket.put(f"odd/{name}", os.fsencode(name))
    assert bucket.list("odd") == {f"odd/{name}": len(os.fsencode(name)) for name in names}
    assert [os.fsdecode(bucket.get(f"odd/{name}")) for name in names] == names
    bucket.delete([*bucket.list("odd"), "absent"])
    assert (bucket.list(""), bucket.get("absent")) == ({}, None)

    content = os.urandom(9 << 20)
    (tmp_path / "large").write_bytes(content)
    with (tmp_path / "large").open("rb") as file:
        bucket.put("files/1", file)
    bucket.put("files/2", b"")
    assert b"".join(bucket.read("files/1", 5, len(content))) == content[5:]
    assert bucket.list("files", after="files/1") == {"files/2": 0}
    with pytest.raises(NotFound):
        list(bucket.read("absent", 0, 1))


def test_of_writers_with_one_condition_one_wins(s3):
    bucket = Bucket(**s3.backend())
    assert bucket.put_if("lock", b"early", '"0123"') is None
    version = None
    for round in range(2):
        contents = [f"{round} {writer}".encode() for writer in range(6)]
        with ThreadPoolExecutor(6) as pool:
            results = list(pool.map(bucket.put_if, ["lock"] * 6, contents, [version] * 6))
        (version,) = filter(None, results)
        assert bucket.get_versioned("lock") == (contents[results.index(version)], version)


CALLS = [
    Bucket.verify_access,
    lambda bucket: bucket.get("key"),
    lambda bucket: bucket.put("key", b"1"),
    lambda bucket: bucket.put_if("key", b"1", None),
    lambda bucket: bucket.delete(["key"]),
]


@pytest.mark.parametrize("call", CALLS)
def test_each_failure_is_told_apart(s3, monkeypatch, call):
    with s3.outage(), pytest.raises(BucketUnavailable, match="is unavailable"):
        call(Bucket(**s3.backend()))
    # To this server, a write to a missing bucket is a request to create it.
    cause = "denies access" if call in CALLS[2:4] else "does not exist"
    with pytest.raises(BucketRefused, match=f"s3://absent {cause}"):
        call(Bucket(**s3.backend(bucket="absent")))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistaken")
    with pytest.raises(BucketRefused, match="denies access") as caught:
        call(Bucket(**s3.backend()))
    assert not any(word in str(caught.value) for word in ("mistaken", *CREDENTIALS.values()))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester\n")
    with pytest.raises(BucketRefused, match="AWS_ACCESS_KEY_ID holds a space, a line break"):
        call(Bucket(**s3.backend()))
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(BucketRefused, match=r"onward\[buckets\]"):
        call(Bucket(**s3.backend()))
