"""The support agent, killed before and after its refund. The shop does the counting."""

import subprocess
import sys

import pytest

PAY = "agent/refund[0]/pay"


@pytest.fixture
def url(project, copy_example):
    copy_example("support-agent", "shop.py")
    argv = [sys.executable, project.folder / "model.py", "--port", "0"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as model:
        try:
            yield model.stdout.readline().strip()
        finally:
            model.kill()


@pytest.mark.long
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_lost_order_is_refunded_once(project, url, when):
    inputs = {"message": "Where is my order A-2?", "url": url}
    assert project.api.run("support", inputs, id="x").status == "AWAITING_APPROVAL"
    project.crash_in(f"{when}/{PAY}", command=("approve", "x"))
    assert len(project.lines("refunds.txt")) == (when == "after")
    project.cli("recover")
    assert "we have refunded it" in project.api.show("x").outputs["answer"]
    assert len(project.lines("refunds.txt")) == 1
