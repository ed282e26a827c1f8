"""Step types from installed packages. The first is the manual's own."""

import re
import shutil
import tomllib
from pathlib import Path

import pytest
from harness import until
from packages import install
from pydantic import BaseModel

from onward import Action

BLOCKS = dict(
    re.findall(
        r"```(\w+)\n(.*?)```",
        (Path(__file__).parents[2] / "docs/reference/plugins.md").read_text(),
        re.S,
    )
)

OTHERS = """\
import datetime, pathlib, subprocess
import onward, pydantic

class Size(pydantic.BaseModel):
    width: int

class Echo(onward.Action):
    function = "others:echo"
    verbatim = ("code",)
    code: str = ""
    text: str = ""
    table: dict = {}
    anything: object = None
    path: pathlib.Path | None = None
    day: datetime.date | None = None
    size: Size | None = None
    sizes: list[int] = []

def echo(**given):
    return given

class Remote(onward.Action):
    function = "others:remote"
    cwd: str = ""
    env_file: list[str] = []
    python: int = 0

def remote(**given):
    return given | {"here": pathlib.Path.cwd().name}

class Slow(onward.Action):
    function = "others:slow"

def slow():
    subprocess.run(["./step"], check=True)

class Careless(Slow):
    def mistakes(self):
        return 1 / 0

class Aimless(onward.Action):
    pass
"""


@pytest.fixture(autouse=True)
def packages(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"), prepend=":")
    project.write("site/acme_steps.py", BLOCKS["py"])
    project.write("site/others.py", OTHERS)
    entries = tomllib.loads(BLOCKS["toml"])["project"]["entry-points"]["onward.steps"]
    install(project, "acme", entries)


def test_the_example_of_the_manual(project):
    steps = """\
      - id: echo
        type: echo
        code: "{{ left }}"
        text: 3.10
        table: {a: 1, b: "{{ steps.write.output }}"}
        anything: [true]
        path: a/b
        day: 2026-03-01
        size: {width: 3}
        sizes: [1, 2]
      - {id: lost, type: acme_append, file: no/x, line: a, retry: {maxAttempts: 2, delay: 0}}
    """
    project.write("workflows/note.yaml", BLOCKS["yml"] + re.sub(r"(?m)^    ", "", steps))
    install(project, "others", {"echo": "others:Echo"})
    _, echo, lost = project.cli("run", "note", "--json", code=1).json["steps"]
    assert project.lines("notes.txt") == ["Started by manual"] * 2
    assert echo["output"] == {
        "code": "{{ left }}",
        "text": "3.10",
        "table": {"a": 1, "b": {"written": 36}},
        "anything": [True],
        "path": "a/b",
        "day": "2026-03-01",
        "size": {"width": 3},
        "sizes": [1, 2],
    }
    assert (lost["attempts"], lost["error"]) == (2, "file: the folder of no/x is missing")
    assert "repeatCount" in project.cli("schema").stdout


def test_its_own_field_wins_over_a_newer_key(project):
    install(project, "others", {"remote": "others:Remote", "slow": "others:Slow"})
    project.write("sales/step", "#!/bin/sh\ntouch ran").chmod(0o755)
    project.workflow(
        {"id": "a", "type": "remote", "cwd": "/far", "envFile": ["x", "y"], "python": 3},
        {"id": "b", "type": "slow", "cwd": "sales"},
        defaults={"cwd": "workflows", "python": "gone"},
    )
    own, _ = project.cli("run", "flow", "--json").json["steps"]
    assert own["output"] == {
        "cwd": "/far",
        "env_file": ["x", "y"],
        "python": 3,
        "here": "workflows",
    }
    assert (project.folder / "sales/ran").exists()


@pytest.mark.long
def test_it_obeys_recovery_even_while_its_package_is_gone(project):
    install(project, "others", {"slow": "others:Slow"})
    project.workflow({"id": "a", "type": "slow", "forEach": [1, 2]})
    project.crash_in("a[1]")
    shutil.rmtree(project.folder / "site/others-1.0.dist-info")
    assert "'slow' is no longer installed" in project.cli("retry", "x", code=1).stderr
    install(project, "others", {"slow": "others:Slow"})
    project.cli("retry", "x")
    assert project.effects == ["a[0]", "a[1]", "a[1]"]


def test_what_is_wrong_with_a_plug_in_or_its_use_is_named(project):
    entries = {"gone": "nowhere:Step", "plain": "others:echo", "aimless": "others:Aimless"}
    install(project, "others", entries | {"twice": "others:Echo", "careless": "others:Careless"})
    install(project, "rival", {"twice": "others:Slow"})
    cases = {
        "cannot be loaded: ModuleNotFoundError": {"type": "gone"},
        "others:echo is not a subclass": {"type": "plain"},
        "others:Aimless is not a subclass": {"type": "aimless"},
        "comes from both others:Echo and others:Slow": {"type": "twice"},
        "the check of 'careless' broke: ZeroDivisionError": {"type": "careless"},
        "did you mean 'acme_append'": {"type": "acme_apend"},
        "file: must not be empty": {"type": "acme_append", "file": "", "line": "a"},
        "'line' is missing": {"type": "acme_append", "file": "a"},
        "unknown input 'nope'": {"type": "acme_append", "file": "a", "line": "{{ inputs.nope }}"},
    }
    project.workflow(*({"id": f"s{n}", **keys} for n, keys in enumerate(cases.values())))
    lines = project.cli("validate", code=2).stdout.splitlines()
    for said, line in zip(cases, lines, strict=True):
        assert said in line


@pytest.mark.long
def test_a_plug_in_that_is_installed_later_needs_no_edit_and_no_restart(project):
    project.workflow({"id": "a", "type": "slow"}, triggers=[{"schedule": "* * * * * *"}])
    project.serve()
    until(lambda: project.api.audit(type="workflows.invalid"), "the workflow to be refused")
    install(project, "others", {"slow": "others:Slow"})
    project.wait_for("a")


def test_no_new_method_of_steps_takes_a_plain_word_that_a_plug_in_may_have_as_a_key():
    words = {name for name in dir(Action) if "_" not in name} - set(dir(BaseModel))
    released = "expand hints job mistakes templated templates verbatim warnings"
    assert words == set(released.split())
