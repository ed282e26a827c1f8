"""Mail and web servers on loopback that keep what they are sent. None passes anything on."""

import asyncio
import email
import email.policy
import json
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import trustme
from aiosmtpd.smtp import SMTP, AuthResult

# What each service answers when it has taken a message.
CHAT_REPLIES = {
    "slack.com": '{"ok": true, "channel": "C0123456789"}',
    "hooks.slack.com": "ok",
    "api.telegram.org": '{"ok": true, "result": {}}',
    "open.feishu.cn": '{"code": 0, "data": {}, "msg": "success"}',
    "discord.com": "{}",
    "oapi.dingtalk.com": '{"errcode": 0, "errmsg": "ok"}',
    "qyapi.weixin.qq.com": '{"errcode": 0, "errmsg": "ok"}',
    "api2.pushdeer.com": '{"code": 0, "content": {"result": []}}',
    "api.onesignal.com": '{"id": "b98881cc", "errors": {"invalid_aliases": {}}}',
    "rest.nexmo.com": '{"message-count": "1", "messages": [{"status": "0"}]}',
    "rest.clicksend.com": '{"data": {"messages": [{"status": "SUCCESS"}]}}',
}


class Mailbox:
    def __init__(self):
        self.letters = []
        self.logins = []
        self.port = None
        self.password = None  # with None, any will do
        self.refusals = {}  # the reply to each address that gets no letter
        self.recipients = []  # of all letters, by their envelopes

    def sign_in(self, server, session, envelope, mechanism, login):
        self.logins.append((login.login.decode(), login.password.decode()))
        is_right = self.password in (None, login.password.decode())
        return AuthResult(success=is_right, handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        self.letters.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        self.recipients += envelope.rcpt_tos
        return "250 OK"


@contextmanager
def receiving_mail(tls=None):
    """Given a context for `tls`, it takes nothing before STARTTLS."""
    mailbox, loop = Mailbox(), asyncio.new_event_loop()
    options = {"hostname": "localhost", "auth_require_tls": False, "loop": loop}
    options |= {"tls_context": tls, "require_starttls": bool(tls)}
    server = loop.run_until_complete(
        loop.create_server(
            lambda: SMTP(mailbox, authenticator=mailbox.sign_in, **options), "127.0.0.1", 0
        )
    )
    mailbox.port = server.sockets[0].getsockname()[1]
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield mailbox
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        loop.close()


class Request(NamedTuple):
    host: str
    path: str
    headers: dict
    json: object
    status: int | None  # None if it never got a whole reply


class _Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        """As a proxy that is itself the far end."""
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as tunnel:
            _Handler(tunnel, self.client_address, self.server)

    def do_POST(self):
        web, host = self.server, self.headers["Host"]
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(body) if body.startswith(b"{") else body
        status, reply = web.answer(self.path, body) or (200, CHAT_REPLIES.get(host, "{}"))
        web.requests.append(Request(host, self.path, dict(self.headers), body, status))
        self.send_response(status or 200)
        self.send_header("Content-Length", str(len(reply.encode()) if status else 10**6))
        self.end_headers()
        self.wfile.write(reply.encode())
        with suppress(OSError):
            while status is None and not web.closing.wait(0.1):
                self.wfile.write(b" ")

    def log_message(self, *_):
        pass


class Web(ThreadingHTTPServer):
    """Set `answer` to give a status and a body for a path and its JSON, or None for the usual."""

    TRICKLE = (None, "")
    """An answer that never ends, and is never silent for long enough to time out."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self.answer = lambda path, body: None
        self.closing = threading.Event()
        self.address = f"127.0.0.1:{self.server_port}"
        authority, bundle = trustme.CA(), folder / "authority.pem"
        authority.cert_pem.write_to_path(bundle)
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1", *CHAT_REPLIES).configure_cert(self.tls)
        self.environment = {
            **dict.fromkeys(("https_proxy", "HTTPS_PROXY"), f"http://{self.address}"),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1"),
            "REQUESTS_CA_BUNDLE": str(bundle),
            "SSL_CERT_FILE": str(bundle),
        }
        """With these set, what is meant for a chat service comes here."""

    def taken(self, path):
        return [r.json for r in self.requests if (r.path, r.status) == (path, 200)]


def receiving_web(folder):
    return running(Web(folder))


@contextmanager
def running(web):
    with web:
        threading.Thread(target=web.serve_forever, args=[0.02]).start()
        try:
            yield web
        finally:
            web.closing.set()
            web.shutdown()
