"""A scripted web service on loopback, and a way to make one attempt at it in this process."""

import importlib
import json
import shutil
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl

import pytest
from receivers import running

from onward.definitions.steps import step_type
from onward.definitions.templates.date_filters import ZONE
from onward.errors import StepFailed


class Seen(NamedTuple):
    method: str
    target: str
    headers: object
    body: bytes

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2]))


class Reply(NamedTuple):
    body: object = b""  # bytes, or data for JSON
    status: int | None = 200  # None sends nothing
    headers: dict | None = None
    cut_at: int | None = None  # how much of the body is sent
    hangs: bool = False  # the connection then stays open


SILENCE = Reply(status=None, hangs=True)
HANG_UP = Reply(status=None)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.seen.append(seen := Seen(self.command, self.path, self.headers, body))
        script = self.server.script
        reply = script.pop(0) if script else self.server.answer(seen)
        with suppress(OSError):
            if reply.status:
                self._send(reply)
        if reply.hangs:
            self.server.closing.wait()

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _send(self, reply):
        is_raw = isinstance(reply.body, bytes)
        content = reply.body if is_raw else json.dumps(reply.body).encode()
        kind = "text/plain" if is_raw else "application/json"
        self.send_response(reply.status)
        usual = {"Content-Type": kind, "Content-Length": len(content)}
        for name, value in (usual | (reply.headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: reply.cut_at])

    def log_message(self, *_):
        pass


class Service(ThreadingHTTPServer):
    """It gives the replies in `script`, and after those what `answer` returns."""

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.seen, self.script, self.closing = [], [], threading.Event()
        self.answer = lambda seen: Reply({})
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{self.server_port}"
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(tls)
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    @property
    def targets(self):
        return [seen.target for seen in self.seen]


def serving(certificate=None):
    return running(Service(certificate))


@contextmanager
def closed_port():
    """It is held, so nothing else can listen there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


class Attempts:
    """Of one step, so they share a checkpoint."""

    def __init__(self, type, url, folder, monkeypatch):
        self._usual = {"id": "a", "type": type, "url": url}
        self.artifacts, self.checkpoint = folder / "artifacts", folder / "checkpoint"
        self.checkpoint.mkdir()
        given = {"ARTIFACTS": self.artifacts, "CHECKPOINT": self.checkpoint, "ATTEMPT": 1}
        named = dict.fromkeys(("EXECUTION_ID", "STEP_ID", "IDEMPOTENCY_KEY", "OUTPUT"), "k")
        for name, value in (given | named).items():
            monkeypatch.setenv(f"ONWARD_{name}", str(value))

    def __call__(self, x=None, **keys):
        """Templates see `x` as inputs.x."""
        shutil.rmtree(self.artifacts, ignore_errors=True)
        self.artifacts.mkdir()
        step = step_type(self._usual["type"]).model_validate(self._usual | keys)
        job = step.job({ZONE: "UTC", "inputs": {"x": x}})
        module, name = job.call.split(":")
        function = getattr(importlib.import_module(module), name)
        return function(**json.loads(json.dumps(job.arguments)))

    def failure(self, x=None, **keys):
        with pytest.raises(StepFailed) as caught:
            self(x, **keys)
        assert list(self.artifacts.iterdir()) == []
        return caught.value


def problems(project, **keys):
    project.workflow({"id": "a", **keys})
    return [(problem.severity, problem.message) for problem in project.api.validate()]


def files_with(text, folder):
    return [f for f in folder.rglob("*") if f.is_file() and text.encode() in f.read_bytes()]
