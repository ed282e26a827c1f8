"""`http` steps behind a real Caddy, which resends a request that it takes for safe to repeat."""

import gzip
import random
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from caddy import caddy
from postgres_server import free_port
from services import Attempts, Reply, problems, serving

pytestmark = pytest.mark.long


class _Refunds(BaseHTTPRequestHandler):
    """It keeps connections open, and drops one just after a refund has had its effect."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(204)
        self.end_headers()

    def do_POST(self):
        self.server.refunds.append(self.rfile.read(int(self.headers["Content-Length"] or 0)))
        self.close_connection = True

    do_DELETE = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def proxied(tmp_path):
    port, packing = free_port(), {"handler": "encode", "encodings": {"gzip": {}}}
    with serving() as service, caddy(tmp_path, port, service.server_port, packing):
        service.url = f"http://127.0.0.1:{port}"
        yield service


@pytest.mark.parametrize(
    ("keys", "effects"),
    [
        ({"method": "POST"}, 2),
        ({"method": "DELETE"}, 2),
        ({"method": "POST", "form": {}}, 2),
        ({"method": "POST", "json": {}}, 1),
        ({"method": "POST", "headers": {"Idempotency-Key": None}}, 1),
        ({"method": "POST", "file": __file__}, 1),
        ({"method": "POST", "files": {"f": __file__}}, 1),
    ],
)
def test_validate_warns_of_just_those_that_are_resent(
    project, proxied, tmp_path, monkeypatch, keys, effects
):
    proxied.RequestHandlerClass, proxied.refunds = _Refunds, []
    assert len(problems(project, type="http", url=proxied.url, **keys)) == effects - 1
    http = Attempts("http", proxied.url, tmp_path, monkeypatch)
    http()  # only a request on a connection that was used before is resent
    assert http.failure(**keys).causes == [502]
    assert len(proxied.refunds) == effects


def test_a_gzip_file_is_packed_just_once(proxied, tmp_path, monkeypatch):
    packed = gzip.compress(random.Random(0).randbytes(200_000))
    proxied.script = [Reply(packed), Reply(packed, headers={"Content-Encoding": "gzip"})]
    http = Attempts("http", proxied.url, tmp_path, monkeypatch)
    for _ in ("Caddy packs it again", "the service calls its packing an encoding"):
        output = http(download="x.csv.gz")
        assert output["headers"]["content-encoding"] == "gzip"
        assert Path(output["file"]).read_bytes() == packed
