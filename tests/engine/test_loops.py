"""Loops: one durable result for each item."""

import json
from contextlib import suppress

import openpyxl
import pytest
from harness import approval, module, resuming, step, until

from onward.core.rows.reading import Reading
from onward.definitions.settings.model import Settings
from onward.engine.loop_files import LoopFiles
from onward.errors import Refused
from onward.rules.executions.preparation import NotYet, ReadRows

pytestmark = pytest.mark.both_ledgers

SAFELY = resuming("RESUME_UNLESS_IN_DOUBT")


def items(loop, *names):
    return [f"{loop}[{name}]" for name in names]


def fail(project, *paths):
    for path in paths:
        project.flag("fail", path).touch()


def mend(project):
    for flag in project.folder.glob("fail-*"):
        flag.unlink()


def test_finished_items_outlast_a_failure_and_a_crash(project):
    project.workflow(step("up", forEach=list("abcde")), step("after"))
    fail(project, "up[2]")
    project.cli("run", "flow", "--id", "x", code=1)
    assert project.effects == items("up", 0, 1, 2)
    mend(project)
    project.crash_in("up[3]", command=("retry", "x"))
    assert project.statuses()["up[3]"] == "INTERRUPTED"
    done = project.cli("retry", "x", "--json").json
    assert project.effects == [*items("up", 0, 1, 2, 2, 3, 3, 4), "after"]
    loop, first = done["steps"][:2]
    assert (loop["itemCount"], first["item"], first["phase"]) == (5, "a", "steps")
    assert loop["output"][2] == {
        "key": "2",
        "item": "c",
        "status": "COMPLETED",
        "output": "up[2]-2",
        "error": None,
    }
    keys = [project.lines(f"keys-up[{n}]") for n in range(5)]
    assert [len(set(each)) for each in keys] == [1] * 5
    assert len({each[0] for each in keys}) == 5


def test_a_resume_keeps_the_list_and_goes_on_inside_a_module(project):
    project.workflow(step("a"), step("b", idempotent=True), name="part")
    loop = {"file": "rows.csv", "key": "id"}
    project.workflow(module("m", "part", forEach=loop), recovery=resuming())
    project.write("rows.csv", "id\np\nq\nr\n")
    project.crash_in("m[q]/b")
    project.write("rows.csv", "id\nz\n")
    project.cli("run", "flow", "--id", "x")
    assert " ".join(project.effects) == "m[p]/a m[p]/b m[q]/a m[q]/b m[q]/b m[r]/a m[r]/b"


def test_items_that_outlive_their_engine_are_adopted(project):
    project.workflow(step("up", forEach={"items": [1, 2, 3], "concurrency": 2}), recovery=SAFELY)
    project.run_into("up[0]", "up[1]").kill_engine()
    engine = project.start("run", "flow", "--id", "x")
    until(lambda: project.events("execution.auto_resume"))
    assert project.statuses()["up[2]"] == "PENDING"
    project.release("up[0]", "up[1]")
    assert engine.code == 0
    assert sorted(project.effects) == items("up", 0, 1, 2)


def test_bad_items_are_passed_and_nobody_gets_anything_twice(project):
    project.workflow(
        step("pay", forEach={"items": list("abcd"), "key": "item", "tolerateFailures": 2}),
        step(
            "thank",
            forEach={"items": "steps.pay.output", "key": "key"},
            when="item.status == 'COMPLETED'",
        ),
        step("sum", idempotent=True),
        recovery=resuming(),
    )
    fail(project, "pay[a]")
    project.crash_in("pay[c]")
    first = project.api.run("flow", id="x")
    assert (first.status, first.reason) == ("FAILED", "items_failed")
    assert first.step("pay").status == "COMPLETED"
    assert first.step("pay").message == "2 of its 4 items failed or are in doubt"
    assert [(e.step, e.reason) for e in project.events("step.tolerated")] == [
        ("pay[a]", "failed"),
        ("pay[c]", "in_doubt"),
    ]
    before = [*items("pay", *"abcd"), *items("thank", *"bd"), "sum"]
    assert project.effects == before

    assert project.api.resolve("x", "pay[c]", output="paid").status == "FAILED"
    assert project.effects == before
    mend(project)
    done = project.api.retry("x")
    assert (done.status, done.step("pay").message) == ("COMPLETED", None)
    assert project.effects == [*before, "pay[a]", *items("thank", *"ac"), "sum"]


def test_an_item_in_doubt_waits_for_a_person_when_there_is_no_room(project):
    loop = {"items": [1, 2, 3], "tolerateFailures": 1}
    project.workflow(step("pay", forEach=loop), recovery=SAFELY)
    fail(project, "pay[0]")
    project.crash_in("pay[1]")
    assert project.api.run("flow", id="x").reason == "step_not_idempotent"
    assert project.effects == items("pay", 0, 1)


def test_one_failure_too_many_stops_the_loop(project):
    project.workflow(step("pay", forEach={"items": [1, 2, 3], "tolerateFailures": 1}), step("z"))
    fail(project, "pay[0]", "pay[1]")
    assert project.api.run("flow").reason == "step_failed"
    assert project.effects == items("pay", 0, 1)


def test_a_loop_goes_on_past_an_approval_that_nobody_answered(project):
    project.workflow(
        approval("ask", timeout="2s", forEach={"items": [1], "tolerateFailures": 1}), step("z")
    )
    project.api.run("flow", id="x")
    until(lambda: project.api.show("x").status != "AWAITING_APPROVAL")
    assert project.api.run("flow", id="x").reason == "items_failed"
    assert project.effects == ["z"]


def test_retrying_from_an_item_or_from_its_loop(project):
    project.workflow(step("up", forEach={"file": "rows.jsonl", "key": "item"}))
    project.write("rows.jsonl", '"a"\n"b"\n')
    project.api.run("flow", id="x")
    project.write("rows.jsonl", '"b"\n"c"\n')
    project.api.retry("x", start="up[a]")
    done = project.api.retry("x", start="up")
    assert project.effects == items("up", *"ababc")
    assert [s.id for s in done.steps] == ["up", "up[b]", "up[c]"]
    assert len(set(project.lines("keys-up[b]"))) == 2


def test_items_and_keys_arrive_unchanged(project):
    odd = ["../x", "a/b", "a%2Fb", "[1]", ".", "$(touch x)", "{{ 1+1 }}", "two\nlines", "é 😀"]
    project.write("odd.jsonl", "".join(f"{json.dumps(text)}\n" for text in odd))
    project.write("saved.csv", "").write_bytes("\ufeffid;sum\r\n\r\n007;1.200,50\r\n;\r\n".encode())
    script = 'printf %s "$V" | tee "$ONWARD_ARTIFACTS/v"'
    project.workflow(
        {"id": "in", "forEach": "inputs.row", "run": ["echo", "{{ item * 2 }}"]},
        name="part",
        inputs={"row": {"type": "json"}},
        outputs={"all": "{{ steps['in'].output | map(attribute='output') | list }}"},
    )
    project.workflow(
        {
            "id": "odd",
            "forEach": {"file": "odd.jsonl", "key": "item"},
            "run": script,
            "env": {"V": "{{ item }}"},
        },
        {
            "id": "csv",
            "forEach": {"file": "saved.csv", "key": "id", "decimal": ","},
            "run": ["echo", "{{ item.sum }}"],
        },
        module("nest", "part", forEach=[[1, 2], [], [3]], **{"with": {"row": "{{ item }}"}}),
        step("none", forEach=[]),
        step("off", forEach="[1]", when="false"),
    )
    done = project.api.run("flow", id="x")
    assert [(r["key"], r["output"]) for r in done.step("odd").output] == [(v, v) for v in odd]
    assert len(list(project.folder.glob(".onward/executions/*/artifacts/odd/*/v"))) == len(odd)
    assert done.step("csv[007]").output == "1200.50"
    assert [r["output"]["all"] for r in done.step("nest").output] == [["2", "4"], [], ["6"]]
    assert (done.step("none").output, done.step("off").status) == ([], "SKIPPED")
    assert b"".join(chunk.data for chunk in project.api.logs("x", "nest[0]")) == b"2\n4\n"


def test_a_workbook_is_read_as_the_keys_say_with_names_in_any_case(project):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("March")
    for row in (["Orders"], ["ID", "Sum", "a", "A"], [7, 1.5, "x", "y"], ["Total", 1.5]):
        sheet.append(row)
    book.save(project.folder / "in.xlsx")
    loop = {"file": "in.xlsx", "sheet": "{{ inputs.month }}", "skipRows": 1, "key": "id"}
    echo = ["echo", "{{ item.sum }} {{ item.a }} {{ item.A }} {{ item | list | length }}"]
    project.workflow(
        {"id": "pay", "forEach": loop | {"skipLastRows": 1}, "run": echo},
        {"id": "again", "forEach": loop, "run": echo},
        inputs={"month": {"default": "March"}},
    )
    done = project.api.run("flow", id="x")
    assert [(r["key"], r["output"]) for r in done.step("pay").output] == [("7", "1.5 x y 4")]
    assert "in.xlsx:4: this looks like a row of totals" in done.step("again").error


@pytest.mark.parametrize(
    "change, refusal",
    [
        ({}, None),
        ({"when": "item.who != 'Al'"}, "a row of totals"),
        ({"forEach": {"file": "in.csv", "decimal": ","}}, "may be 1200"),
        ({"env": {"A": "{{ item.NOTE }}"}}, "in column 'note'"),
        ({"env": {"A": "{{ item.get('note') }}"}}, "in column 'note'"),
    ],
)
def test_only_a_doubt_that_could_change_the_result_stops_a_loop(project, change, refusal):
    project.write("in.csv", "who;box;sum;note\nAl;950;1,5;1,5\nBo;1.200;2;of 2\nTotal;7;3,5;\n")
    loop = {"file": "in.csv", "decimal": ",", "key": "box"}
    pay = {"id": "pay", "forEach": loop, "when": "item.who != 'Total'"}
    project.workflow(pay | {"run": ["echo", "{{ item.box }} {{ item.sum }}"]} | change)
    done = project.api.run("flow").step("pay")
    if refusal:
        assert refusal in done.error
    else:
        assert [item["output"] for item in done.output] == ["950 1.5", "1.200 2", None]


def test_a_large_workbook_is_opened_off_the_engines_turn(tmp_path, monkeypatch):
    monkeypatch.setattr("onward.engine.loop_files._LARGE_WORKBOOK_BYTES", 0)
    book = openpyxl.Workbook()
    for row in (["id"], [1], [2]):
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    files = LoopFiles(tmp_path, str(tmp_path), Settings())

    def read(**keys):
        with suppress(NotYet):
            return list(files.rows(ReadRows("0" * 32, "in.xlsx", False, [], Reading(**keys), 9, 9)))

    assert read() is None
    assert until(read) == [{"id": "1"}, {"id": "2"}]
    with pytest.raises(Refused, match="has no sheet 'May'"):
        until(lambda: read(sheet="May"))


@pytest.mark.parametrize(
    ("loop", "said"),
    [
        ("'text'", "forEach: expected a list, not 'text'"),
        ({"items": [{"id": 1}, {"id": "1"}], "key": "id"}, "items 0 and 1 both have '1'"),
        ({"items": [{"id": 1}, {"Id": 2}], "key": "id"}, "item has no 'id'; did you mean 'Id'"),
        ({"items": ["Ab", "aB"], "key": "item"}, "'Ab' and 'aB' differ only in case"),
        ({"items": ["é", "e\u0301"], "key": "item"}, "would share a folder"),
        ({"items": [{"id": None}], "key": "id"}, "forEach.key of item 0 is empty"),
        ({"items": ["é" * 76], "key": "item"}, "over the limit of 150 bytes"),
        ({"file": "gone.csv"}, "gone.csv is not a file"),
        ({"file": "bad.jsonl"}, "bad.jsonl:2: each line must be one JSON value"),
        ({"file": "huge.jsonl"}, "too large"),
        ({"file": "many.jsonl"}, "over the limit of 500,000 steps"),
    ],
)
def test_a_bad_list_fails_before_any_item(project, loop, said):
    project.write("bad.jsonl", "1\n{\n")
    project.write("huge.jsonl", "1e999\n")
    project.write("many.jsonl", "1\n" * 5000)
    project.workflow(*(step(f"s{n}") for n in range(100)), name="part")
    project.workflow(module("up", "part", forEach=loop))
    assert said in project.api.run("flow").step("up").error
    assert project.effects == []


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"forEach": "rows.csv"}, "write forEach: {file: rows.csv}"),
        ({"forEach": 3}, "expected a list"),
        ({"forEach": {"items": [1], "file": "a.csv"}}, "either 'items' or 'file'"),
        ({"forEach": {"items": [1], "concurency": 2}}, "did you mean 'concurrency'"),
        ({"forEach": "{{ item }}"}, "there is no item here"),
        ({"env": {"A": "{{ item }}"}}, "there is no item here"),
        ({"forEach": [1], "idempotencyKey": "one"}, "every item would have the same one"),
    ],
)
def test_mistakes_in_a_loop(project, keys, said):
    project.workflow(step("up", **keys))
    assert said in str(project.api.validate()[0])


def test_an_item_cannot_change_what_the_next_one_sees(project):
    each = {"id": "up", "forEach": [1, 2], "run": ["echo", "{{ inputs.all.pop('a').pop() }}"]}
    typo = step("typo", env={"V": "{{ inputs.all.a.pup() }}"})
    project.workflow(each, typo, inputs={"all": {"type": "json", "default": {"a": [7, 8]}}})
    done = project.api.run("flow")
    assert [result["output"] for result in done.step("up").output] == ["8", "8"]
    assert "has no method 'pup'" in done.step("typo").error


@pytest.mark.long
def test_a_long_loop_is_told_in_a_few_lines(project):
    loop = {"items": "range(3000) | list", "tolerateFailures": 100, "concurrency": 1000}
    until_then = "{{ 'never' if item % 100 == 7 else '2000-01-01' }}"
    project.workflow({"id": "w", "type": "wait", "until": until_then, "forEach": loop})
    told = project.cli("run", "flow", "--id", "x", code=1).stderr
    shown = project.cli("show", "x").stdout
    preview = project.cli("retry", "x", "--dry-run").stdout
    assert max(len(text.splitlines()) for text in (told, shown, preview)) < 45
    assert "w[7]" in told
    assert "w[7]" in shown
    assert "2,970 completed, 30 failed" in shown
    assert "2,970 in w" in preview
    assert "w[2999]" in project.cli("show", "x", "--all").stdout


def test_values_that_changed_are_not_taken_for_new_items(project):
    paid = "steps.pay.output | selectattr('status', 'eq', 'COMPLETED') | map(attribute='item')"
    first = [
        step("pay", forEach={"items": list("ab"), "tolerateFailures": 1}),
        step("look", forEach=f"{paid} | list", idempotent=True),  # each try gives another output
    ]
    project.workflow(*first, step("mail", forEach="steps.look.output"), step("post"))
    fail(project, "pay[1]")
    told = project.cli("run", "flow", "--id", "x", code=1).stderr
    assert "runs 'pay[1]', 'post' again" in told
    error = project.api.resolve("x", "pay[1]", output=None).step("mail").error
    assert "Add a 'key'" in error and "--latest --from mail" in error
    assert project.api.retry("x").step("mail").error == error

    loop = {"items": "steps.look.output", "key": "item.item"}
    project.workflow(*first, step("mail", forEach=loop, when="item.item != 'a'"), step("post"))
    assert project.api.retry("x", start="mail", latest=True).status == "COMPLETED"
    assert [path for path in project.effects if "mail" in path] == items("mail", 0, "b")


def test_an_output_that_was_too_large_leaves_the_other_results_readable(project):
    script = 'head -c "$N" /dev/zero | tr "\\0" x'
    each = {"id": "up", "forEach": [1, 1_100_000], "run": script, "env": {"N": "{{ item }}"}}
    project.workflow(each, outputs={"all": "{{ steps.up.output }}"})
    small, large = project.api.run("flow").outputs["all"]
    assert (small["output"], small["error"]) == ("x", None)
    assert (large["status"], large["output"]) == ("COMPLETED", None)
    assert "over the limit of 1 MiB" in large["error"]
