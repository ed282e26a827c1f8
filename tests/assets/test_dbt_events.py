"""How the events of one dbt become a result for each asset."""

import json

import pytest

from onward.actions.dbt.nodes import Tracker
from onward.actions.dbt.nodes import run as run_batch
from onward.actions.dbt.process import Dbt, Event

A, B, C = (f"model.shop.{name}" for name in "abc")
TEST = "test.shop.unique_a_id.0123456789"


def build(node, *after):
    return {"verb": "build", "nodes": [node], "after": after}


class Run:
    def __init__(self, *parts):
        self.ends = {}
        self.tracker = Tracker(parts, self._hear)

    def _hear(self, part, end=None, **_):
        if end:
            assert part not in self.ends
            self.ends[part] = end

    def start(self, node):
        self.tracker.take(Event("NodeStart", "debug", "", node, {}))

    def end(self, node, status, message=""):
        self.start(node)
        self.finish(node, status, message)

    def finish(self, node, status, message=""):
        result = {"run_result": {"status": status, "message": message}}
        self.tracker.take(Event("NodeFinished", "debug", "", node, result))

    def exit(self, code):
        self.tracker.finish(code, "it complained", "")
        return [self.ends[part]["outcome"] for part in sorted(self.ends)]


def test_a_model_ends_as_dbt_reports_it_but_the_last_only_with_dbt():
    run = Run(build(A), build(B, A))
    run.end(A, "success")
    run.end(B, "success")
    assert list(run.ends) == [0]
    assert run.exit(0) == ["completed", "completed"]


def test_a_failure_is_its_own_models_and_those_below_are_left_out():
    run = Run(build(A), build(B, A), build(C))
    run.end(A, "error", "no such\ncolumn")
    run.end(B, "skipped")
    run.end(C, "success")
    assert run.exit(1) == ["failed", "stopped", "completed"]
    assert run.ends[0]["error"] == "no such column"
    assert run.ends[1]["is_left_out"]


def test_a_dbt_that_dies_fails_only_the_model_that_it_was_at():
    run = Run(build(A), build(B, A), build(C))
    run.start(A)
    assert run.exit(-9) == ["failed", "stopped", "stopped"]


@pytest.mark.parametrize(("code", "why"), [(0, "found nothing"), (2, "it complained")])
def test_a_model_that_dbt_never_names_has_failed(code, why):
    run = Run(build(A))
    assert run.exit(code) == ["failed"]
    assert why in run.ends[0]["error"]


def test_models_that_a_failed_hook_has_skipped_have_failed():
    run = Run(build(A), build(C))
    run.tracker.take(Event("LogHookEndLine", "info", "", "operation.shop.x", {"status": "error"}))
    run.end(A, "skipped")
    run.end(C, "skipped")
    assert run.exit(1) == ["failed", "failed"]


@pytest.mark.parametrize(
    ("last", "outcomes", "error"),
    [
        ("error", ["failed", "failed"], "no such table; and it complained"),
        ("skipped", ["failed", "failed"], "it complained"),
    ],
)
def test_a_failed_hook_is_reported_beside_a_failed_model(last, outcomes, error):
    run = Run(build(A), build(B, A) if last == "skipped" else build(B))
    run.end(A, "error", "no such column")
    run.end(B, last, "no such table")
    run.tracker.take(Event("LogHookEndLine", "info", "", "operation.shop.x", {"status": "error"}))
    assert run.exit(1) == outcomes
    assert [run.ends[part]["error"] for part in (0, 1)] == ["no such column", error]


def test_a_dbt_that_cannot_start_fails_only_the_models_that_wait_for_no_other(tmp_path, capsys):
    common = {"dbt": [str(tmp_path / "dbt")], "select": ["a"]}
    run_batch([build(A) | common, build(B, A) | common])
    news = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    first, second = (each["end"] for each in news if "end" in each)
    assert first["outcome"] == "failed"
    assert first["error"] == f"could not start: {tmp_path}/dbt: No such file or directory"
    assert second["is_left_out"]
    assert news[0] == {"part": 1, "after": [0]}


@pytest.mark.parametrize(
    ("status", "holds", "says"),
    [
        ("pass", True, "1 passed"),
        ("warn", True, "unique_a_id warned"),
        ("fail", False, "unique_a_id failed"),
        ("error", False, "unique_a_id failed"),
    ],
)
def test_a_test_counts_with_its_severity(status, holds, says):
    run = Run(build(A), {"verb": "test", "nodes": [TEST]})
    run.end(A, "success")
    run.end(TEST, status)
    assert run.exit(int(not holds)) == ["completed", "completed"]
    answer = json.loads(run.ends[1]["output"])
    assert (answer["holds"], answer["says"]) == (holds, says)


def test_a_microbatch_model_ends_only_after_its_last_period():
    run = Run(build(A), build(C))
    run.start(A)
    run.end(A, "success")
    run.end(A, "error", "bad day")
    run.end(A, "success")
    assert not run.ends
    run.finish(A, "partial success", "PARTIAL SUCCESS (2/3)")
    assert run.ends[0] == {"outcome": "failed", "error": "PARTIAL SUCCESS (2/3): bad day"}


@pytest.mark.parametrize(
    ("error", "holds"),
    [
        ("Catalog Error: Table with name\n  b does not exist!", None),
        ('Binder Error: Referenced column "id" not found', False),
        ('column "id" does not exist', False),
    ],
)
def test_a_test_that_reads_others_has_no_answer_only_for_want_of_a_table(error, holds):
    run = Run({"verb": "test", "nodes": [TEST], "reads_others": True})
    run.end(TEST, "error", error)
    run.exit(1)
    assert json.loads(run.ends[0]["output"]).get("holds") is holds


def test_a_failed_test_is_named_in_full():
    tests = ["test.shop.unique_a_v1.5_id.0123456789", "test.shop.adds_up", "unit_test.shop.a.adds"]
    run = Run({"verb": "test", "nodes": tests})
    for test in tests:
        run.end(test, "fail")
    run.exit(1)
    assert json.loads(run.ends[0]["output"])["says"] == "unique_a_v1.5_id, adds_up, adds failed"


@pytest.mark.parametrize(
    ("end", "why"), [("exit 2", "exit code 2: last words"), ("kill -9 $$", "signal 9")]
)
def test_the_last_line_explains_an_exit_but_not_a_kill(end, why):
    dbt = Dbt(["sh"], ["-c", f"echo last words; {end}"], {})
    list(dbt.events())
    assert dbt.complaint == f"dbt ended with {why}"
