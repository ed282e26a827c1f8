"""Real Chromium, signed in to a scratch project's console."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from harness import PATIENCE_SECONDS
from playwright.sync_api import expect, sync_playwright

PHONE = {"width": 360, "height": 740}
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def launched():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("Chromium is not on PATH; `apt-get install chromium` gets it")
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


class Console:
    """It notes each fault that any of its pages shows, whatever the test is about."""

    def __init__(self, browser, project):
        self._browser = browser
        self._project = project
        self._contexts = []
        self.server = None
        self.public_url = None
        self.faults = []

    @property
    def address(self):
        return self.public_url or self.server.address

    def restart(self):
        """At the same address, so that open pages find it again."""
        self.server = self._project.serve("--port", str(urlsplit(self.server.address).port))

    def open(self, path="/", name="ada", role="admin", **options):
        self.server = self.server or self._project.serve()
        link = self._project.cli("users", "add", name, "--role", role).stdout.strip()
        page = self.stranger(**options)
        assert page.request.post(link).ok
        page.goto(path)
        return page

    def stranger(self, **options):
        """A page in a browser of its own, which is not signed in."""
        context = self._browser.new_context(base_url=self.address, **options)
        self._contexts.append(context)
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        context.on("request", self._on_request)
        context.on("response", self._on_response)
        context.on("console", self._on_message)
        context.on("weberror", lambda error: self.faults.append(str(error.error)))
        return context.new_page()

    def close(self):
        for context in self._contexts:
            context.close()

    def _on_request(self, request):
        if not request.url.startswith(f"{self.address}/"):
            self.faults.append(f"a request to {request.url}")

    def _on_response(self, response):
        if response.status >= 500:
            self.faults.append(f"{response.status} from {response.url}\n{self.server.stderr}")

    def _on_message(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)


def click(scope, name):
    """A link or a button, by its words."""
    link, button = (scope.get_by_role(role, name=name, exact=True) for role in ("link", "button"))
    link.or_(button).click()


@contextmanager
def without_reloading(page):
    page.wait_for_load_state()
    page.evaluate("window.isSameDocument = true")
    yield
    assert page.evaluate("window.isSameDocument")


def expect_status(page, text):
    expect(page.locator(".heading .status").last).to_have_text(text)


def actors(project, type):
    return [event.actor for event in project.api.audit(type=type)]
