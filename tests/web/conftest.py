import pytest
from browser import Console, launched


@pytest.fixture(scope="module")
def chromium():
    with launched() as browser:
        yield browser


@pytest.fixture
def console(chromium, project):
    console = Console(chromium, project)
    yield console
    console.close()
    assert console.faults == []
