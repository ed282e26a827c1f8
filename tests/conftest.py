import os
import signal
import uuid

import pytest

pytest.register_assert_rewrite("harness", "site_of_assets", "warehouse")

from harness import Scratch, kill, processes_tagged  # noqa: E402
from site_of_assets import Site  # noqa: E402


def pytest_configure():
    # A shell makes its background jobs ignore Ctrl-C, and commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    is_for_both = test.get_closest_marker("both_ledgers") and "ledger" in metafunc.fixturenames
    assert is_for_both or not test.get_closest_marker("postgres"), "mark it both_ledgers too"
    if is_for_both and not test.get_closest_marker("sqlite"):
        marks = [] if test.get_closest_marker("postgres") else [pytest.mark.long]
        ledgers = ["sqlite", pytest.param("postgres", marks=marks)]
        metafunc.parametrize("ledger", ledgers, ids=["in_sqlite", "in_postgres"])


@pytest.fixture
def ledger():
    return "sqlite"


@pytest.fixture(scope="session")
def postgres():
    from postgres_server import postgres_server

    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def seaweed():
    from s3_server import s3_server

    with s3_server() as server:
        yield server


@pytest.fixture
def s3(seaweed, monkeypatch):
    """A test that was the first to ask for the server may have undone its credentials since."""
    from s3_server import CREDENTIALS

    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    seaweed.start()
    return seaweed


@pytest.fixture(scope="session")
def temporal_server():
    from temporal_server import temporal

    with temporal() as server:
        yield server


@pytest.fixture
def workers(project, temporal_server, monkeypatch):
    from temporal_workers import Workers

    return Workers(project, temporal_server, monkeypatch)


@pytest.fixture
def project(tmp_path, monkeypatch, ledger, request):
    tag = uuid.uuid4().hex
    monkeypatch.setenv("TEST_TAG", tag)
    for name in [name for name in os.environ if name.startswith("ONWARD_")]:
        monkeypatch.delenv(name)
    if ledger == "postgres":
        url = request.getfixturevalue("postgres").new_database()
        monkeypatch.setenv("ONWARD_DATABASE_URL", url)
    scratch = Scratch(tmp_path)
    yield scratch
    while processes := processes_tagged(tag):
        kill(processes)
    assert scratch.lines("overlaps") == [], "two attempts of a step ran at once"


@pytest.fixture
def site(project):
    return Site(project)


@pytest.fixture
def web(tmp_path_factory, monkeypatch):
    from receivers import receiving_web  # slow to import, and few tests need it

    with receiving_web(tmp_path_factory.mktemp("web")) as web:
        for name, value in web.environment.items():
            monkeypatch.setenv(name, value)
        yield web
