"""A real S3 server (SeaweedFS) on loopback, behind a relay that a test can cut."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest
from harness import until
from relay import Relay

from onward.core.bucket import Bucket
from onward.errors import BucketError

BUCKET = "onward"
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "s3-secret-of-the-tests"}
READ_ONLY = {"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": "s3-secret-of-a-reader"}
_PORTS = [
    f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
]


class S3(Relay):
    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    def backend(self, **keys):
        """The `backend` setting, with a prefix of its own. `Bucket(**backend)` opens it too."""
        place = {"bucket": BUCKET, "prefix": uuid.uuid4().hex, "endpoint": self.endpoint}
        return {"type": "s3", **place, **keys}


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


def _user(credentials, *actions):
    name, secret = credentials.values()
    keys = {"accessKey": name, "secretKey": secret}
    return {"name": name, "credentials": [keys], "actions": actions}


def _takes_writes(s3):
    try:
        for _ in range(2):  # after its first write, it holds the others until it is 15 s old
            Bucket(**s3.backend()).put("ready", b"yes")
    except BucketError:
        return False
    return True


@contextmanager
def s3_server():
    """Yields an `S3`, with its credentials in the environment meanwhile."""
    weed = shutil.which("weed")
    if not weed:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "needs an S3 server: install seaweedfs from conda-forge, so that `weed` is on PATH"
        )
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in CREDENTIALS.items():
            patch.setenv(name, value)
        # Not an admin, for whom a write would create a bucket that is missing.
        users = [_user(CREDENTIALS, "Read", "Write", "List"), _user(READ_ONLY, "Read", "List")]
        Path(folder, "s3.json").write_text(json.dumps({"identities": users}))
        ports = dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
        options = [
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=.", "-master.telemetry=false"),
            *("-master.raftHashicorp", "-master.electionTimeout=500ms"),
            *("-master.volumeSizeLimitMB=256", "-volume.max=64", "-volume.minFreeSpace=0"),
            *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
            *(f"-{part}.localSocket={folder}/{part}.sock" for part in ("s3", "filer")),
            *(f"{option}={port}" for option, port in ports.items()),
        ]
        quietly = {"cwd": folder, "env": {}, "stdout": subprocess.DEVNULL}
        server = subprocess.Popen([weed, "server", *options], stderr=subprocess.DEVNULL, **quietly)
        s3 = S3(ports["-s3.port"])
        try:
            until(lambda: _makes_bucket(ports["-filer.port"]), "SeaweedFS")
            until(lambda: _takes_writes(s3), "its S3 port")
            yield s3
        finally:
            s3.close()
            server.kill()
            server.wait()


def _makes_bucket(port):
    """To SeaweedFS, a bucket is a folder."""
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    with closing(connection), suppress(OSError):
        connection.request("POST", f"/buckets/{BUCKET}/")
        return connection.getresponse().status == 201
    return False
