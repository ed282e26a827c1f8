"""The tutorial and the recipes are played from their own blocks, as a reader would paste them.

A block whose first line is a comment with a path is a file. Any other `sh` block is typed into the
page's one shell. A `text` block is what the commands above it print, where `…` stands for part of
a line or, on a line of its own, for any number of lines.
"""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PATIENCE_SECONDS, processes_tagged, until

DOCS = Path(__file__).parents[1] / "docs"
RECIPES = sorted(DOCS.glob("recipes/*.md"))


def shows(expected, printed):
    pattern = "".join(
        r"(?:.*\n)*" if line == "…" else re.escape(line).replace("…", ".*") + r"\n"
        for line in expected.splitlines()
    )
    return re.fullmatch(pattern, printed) is not None


def as_excerpt(expected):
    return f"…\n…{expected.rstrip()}…\n…\n"


class Reader:
    """Somebody with an empty folder and one shell, in which `$!` and `wait` span blocks."""

    def __init__(self, project, shell, screens):
        self.project, self.shell, self.screens = project, shell, screens
        self.server = None

    def type(self, commands):
        # A file for each block, since what one block left in the background may go on printing.
        screen = self.screens / str(len(list(self.screens.iterdir())))
        done = screen.with_suffix(".done")
        self.shell.stdin.write(f"{{\n{commands}}} >'{screen}' 2>&1 </dev/null; : >'{done}'\n")
        self.shell.stdin.flush()
        until(lambda: done.exists() or self.shell.poll() is not None, f"the end of\n{commands}")
        assert done.exists(), f"the shell exited in\n{commands}"
        printed = screen.read_text()
        assert "Traceback" not in printed, printed
        return printed

    def play(self, page, quoting=str):
        printed, checked = "", 0
        for label, text in re.findall(r"^```(.*)\n((?s:.*?))^```$", page, re.M):
            if file := re.match(r"# (\S*\.\w+)\n", text):
                self.project.write(file[1], text)
            elif text == "onward serve\n":  # it would hold the shell, and port 8420 may be taken
                self.server = self.project.serve()
            elif label == "sh":
                printed = self.type(text)
            else:
                assert label == "text", f"neither a file, commands nor output:\n{text}"
                self.check(quoting(text), printed)
                checked += 1
        assert checked, "the page shows no output"
        self.leave()

    def check(self, expected, printed):
        if self.server:
            until(lambda: shows(expected, self.server.stderr), f"the server to print\n{expected}")
        else:
            assert shows(expected, printed), f"the page says\n{expected}\nbut it printed\n{printed}"

    def leave(self):
        if self.server:
            self.server.send(signal.SIGINT)
            assert self.server.code == 0
        self.shell.communicate(timeout=PATIENCE_SECONDS)
        tag = os.environ["TEST_TAG"]
        until(lambda: not processes_tagged(tag), "the end of every process that the page started")


@pytest.fixture
def reader(project, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)  # it would hide lines out of order
    (project.folder / "step").unlink()
    with subprocess.Popen(["sh"], cwd=project.folder, stdin=subprocess.PIPE, text=True) as shell:
        yield Reader(project, shell, tmp_path_factory.mktemp("screens"))
        shell.kill()  # after a failure it may still wait; `project` ends what it started


def test_the_tutorial_prints_what_it_says(reader, project):
    reader.play((DOCS / "tutorial.md").read_text(), quoting=as_excerpt)
    assert project.lines("charges.txt") == ["first paid 120", "second paid 120"]


@pytest.mark.parametrize("page", RECIPES, ids=lambda page: page.name)
def test_a_recipe_prints_what_it_says_and_no_more(reader, page):
    reader.play(page.read_text())


def test_a_recipe_with_a_wrong_output_fails(reader):
    page = (DOCS / "recipes/undo.md").read_text()
    wrong = page.replace("refunded payment-1\nreleased\n", "released\nrefunded payment-1\n", 1)
    with pytest.raises(AssertionError, match=r"the page says\s+reserved\n"):
        reader.play(wrong)


@pytest.mark.parametrize("printed", ["ran\nran\n", "first\nran\n", "ran twice\n", ""])
def test_only_an_ellipsis_lets_output_differ(printed):
    assert not shows("ran\n", printed)
    assert shows("…\n", printed)
