"""The order example, killed in each step and undo. The shop's books do the counting."""

from itertools import product

import pytest
from harness import mostly_long, step

RUN = "run", "order", "--id", "x", "--input", "order=1001"
SHIPPED = ["reserve-1 -", "charge-2 -", "ship-3 charge-2"]
UNDONE = ["reserve-1 -", "charge-2 -", "refund-3 charge-2", "release-4 -"]
STEPS = "@undo/charge", "@undo/reserve", "reserve", "charge", "ship"
KILLS = ("after", "kill_everything"), ("before", "kill_everything"), ("after", "kill_engine")


@pytest.fixture
def books(project, copy_example):
    copy_example("order", "shop.py")
    return lambda: [" ".join(line.split()[:2]) for line in project.lines("books.txt")]


@pytest.mark.parametrize(
    ("path", "when", "kill"), mostly_long([(path, *kill) for path, kill in product(STEPS, KILLS)])
)
def test_each_effect_happens_once_through_a_kill(project, books, path, when, kill):
    if fails := path.startswith("@undo"):
        project.write("carrier-down", "")
    getattr(project.run_into(f"{when}/{path}", command=RUN), kill)()
    project.release(f"{when}/{path}")
    project.cli(*RUN, code=int(fails))
    assert books() == (UNDONE if fails else SHIPPED)


def test_two_retries_refund_no_charge_twice_and_ship_on_a_fresh_one(project, books):
    down = project.write("carrier-down", "")
    project.cli(*RUN, code=1)
    assert books() == UNDONE
    assert "charge" in project.api.preview_retry("x").repeats
    project.cli("retry", "x", code=1)
    down.unlink()
    project.cli("retry", "x")
    assert books()[4:] == [
        *("reserve-5 -", "charge-6 -", "refund-7 charge-6", "release-8 -"),
        *("reserve-9 -", "charge-10 -", "ship-11 charge-10"),
    ]


def test_a_retry_warns_of_a_refund_that_is_a_handler(project):
    project.workflow(step("charge"), step("ship"), onFailure=[step("refund")])
    project.flag("fail", "ship").touch()
    project.cli("run", "flow", "--id", "x", code=1)
    assert project.api.preview_retry("x").handled == ("refund",)
    for flags, code in (["--dry-run"], 0), ([], 1):
        said = project.cli("retry", "x", *flags, code=code).stderr
        assert "Handlers have run since the steps that it keeps (refund)" in said


@pytest.mark.long
def test_a_drill_of_it_finds_nothing(project, books):
    rehearsals = list(project.api.drill("order", {"order": "1"}, allow=["charge", "ship", "@undo"]))
    assert {one.step for one in rehearsals if one.killed == "after"} == set(STEPS)
    assert [finding for one in rehearsals for finding in one.findings] == []


@pytest.mark.parametrize("kill", ["kill_engine", "kill_everything"])
def test_a_crash_in_an_undo_is_told_how_to_finish_only_the_undoing(project, kill):
    project.workflow(step("charge", compensate="./step"), {"id": "ship", "run": "false"})
    getattr(project.run_into("@undo/charge"), kill)()
    said = project.cli("show", "x").stdout
    assert "retry x --from @undo" in said
    assert "only go on undoing; may run '@undo/charge' again, so check first" in said
    project.release("@undo/charge")
    project.cli("retry", "x", "--from", "@undo", code=1)
    assert project.statuses()["@undo"] == "COMPLETED"
    assert project.api.show("x").step("charge").attempts == 1
