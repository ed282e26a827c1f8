"""The checkout example: as a script, from YAML, and under a type checker."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import until

ROOT = Path(__file__).parents[2]
HOLD = """\
    Path("charged").touch()
    while Path("hold").exists():
        __import__("time").sleep(0.02)
    return reference
"""


@pytest.fixture
def charges(project):
    ignored = shutil.ignore_patterns(".onward", "*.txt")
    shutil.copytree(ROOT / "examples/checkout", project.folder, dirs_exist_ok=True, ignore=ignored)
    return lambda: [" ".join(line.split()[:2]) for line in project.lines("charges.txt")]


def python(project, *words):
    return subprocess.run(
        [sys.executable, *words], cwd=project.folder, capture_output=True, text=True
    )


def test_the_script_charges_each_order_once_through_a_kill(project, charges):
    source = (project.folder / "checkout.py").read_text()
    project.write("checkout.py", source.replace("    return reference\n", HOLD))
    hold = project.write("hold", "")
    assert python(project, "checkout.py").stdout.split() == ["AWAITING_APPROVAL"]
    engine = project.start("approve", "today")
    until((project.folder / "charged").exists, "the first charge")
    engine.kill_everything()
    hold.unlink()
    references = python(project, "checkout.py").stdout
    assert charges() == ["tea 300", "coffee 600"]
    assert references == f"COMPLETED {[line.split()[2] for line in project.lines('charges.txt')]}\n"


@pytest.mark.long
def test_it_runs_from_yaml_and_a_drill_finds_nothing(project, charges):
    project.cli("run", "checkout", "--id", "x", "--input", 'orders=["milk"]', code=3)
    project.cli("approve", "x")
    assert charges() == ["milk 400"]
    drill = project.cli("drill", "checkout", "--allow", "charge", "--allow", "approval")
    assert "Kills: 5. Findings: 0." in drill.stderr


@pytest.mark.long
def test_its_types_are_intact_under_strict_mypy(project, charges, monkeypatch):
    monkeypatch.setenv("MYPYPATH", os.fspath(ROOT / "src"))
    project.write(
        "misuse.py",
        "from checkout import charge, checkout, price\n"
        'charge("tea", "300")\n'
        "price.start(1)\n"
        'text: str = price.start("tea").result()\n'
        'checkout("tea")\n'
        'cents: int = price.start("tea").result() + price("tea")\n',
    )
    words = "-m", "mypy", "--strict", "--follow-imports=silent", "checkout.py", "misuse.py"
    said = python(project, *words).stdout
    assert re.findall(r"^(\S+): error: .*\[(.+)\]$", said, re.M) == [
        ("misuse.py:2", "arg-type"),
        ("misuse.py:3", "arg-type"),
        ("misuse.py:4", "assignment"),
        ("misuse.py:5", "arg-type"),
    ], said
