"""What Prometheus reads at /metrics."""

import re
import time
from collections import Counter
from pathlib import Path

import httpx2
import pytest
from harness import approval, resuming, step, until
from prometheus_client.parser import text_string_to_metric_families

from onward.project.metrics import AssetCounts, Metrics, WorkflowCounts
from onward.rules.records import Event, ExecutionRecord
from onward.rules.totals import additions
from onward.rules.transitions import Status
from onward.web.prometheus import exposition

pytestmark = pytest.mark.both_ledgers


def values_in(text):
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    values = {(s.name.removeprefix("onward_"), *s.labels.values()): s.value for s in samples}
    assert len(values) == len(samples)
    return values


def scraper(project):
    url = f"{project.serve().address}/metrics"
    headers = {"Authorization": f"Bearer {project.token('viewer')}"}
    return lambda: values_in(httpx2.get(url, headers=headers, timeout=90, trust_env=False).text)


def added(type, reason="", *, workflow="w", at=0, **fields):
    record = ExecutionRecord("x", "x", workflow, None, "", None, "manual", "{}", 0, **fields)
    event = Event(at, f"execution.{type}", "x", None, "onward", reason, "")
    return list(additions(record, record.status, [event]))


@pytest.mark.parametrize(("seconds", "bucket"), [(-5, 0), (1, 0), (1.01, 1), (60, 2), (10**6, 8)])
def test_a_duration_on_a_bound_is_within_it(seconds, bucket):
    (total,) = added("completed", at=100 + seconds, started_at=100)
    assert (total.bucket, total.seconds) == (bucket, pytest.approx(max(0, seconds)))


def test_not_resumed_means_left_interrupted():
    assert added("auto_resume.skipped", "awaiting_approval", status=Status.AWAITING_APPROVAL) == []
    undecided = added("interrupted", status=Status.INTERRUPTED)
    assert [total.what for total in undecided] == ["interrupted"]


def test_syncs_count_as_one_workflow():
    assert [total.workflow for total in added("failed", workflow="sync:orders")] == ["sync:*"]


def test_the_text_has_any_name_and_each_metric_of_the_manual():
    name, counts = 'a"\\\n\té', WorkflowCounts(by_duration=Counter({0: 2, 2: 1, 8: 1}), seconds=9.5)
    metrics = Metrics({}, 0, 0, 0, {}, {name: counts}, [], {}, AssetCounts({}, 0))
    values = values_in(text := exposition(metrics, is_up=True))
    buckets = {key[2]: n for key, n in values.items() if key[0].endswith("_bucket")}
    assert [buckets[bound] for bound in ("1", "10", "60", "86400", "+Inf")] == [2, 2, 3, 3, 4]
    assert values["execution_duration_seconds_count", name] == 4
    assert values["execution_duration_seconds_sum", name] == 9.5
    manual = (Path(__file__).parents[2] / "docs/reference/server.md").read_text()
    types = dict(re.findall(r"^# TYPE (\w+) (\w+)", text, re.M))
    assert dict(re.findall(r"^\| `(onward_\w+)` \| (\w+) ", manual, re.M)) == types
    assert set(re.findall(r"expr: .*?(onward_\w+)", manual)) < types.keys()


@pytest.mark.long
def test_endings_are_counted_through_a_retry_and_outlast_pruning(project):
    project.workflow(step("a"))
    project.workflow(step("a"), name="idle")
    project.flag("fail", "a").touch()
    project.api.run("flow", id="x")
    project.api.run("flow", id="y")
    project.flag("fail", "a").unlink()
    done = project.api.retry("x")
    scrape = scraper(project)
    before = scrape()
    assert before["executions", "COMPLETED"] == before["executions", "FAILED"] == 1
    assert before["executions_ended_total", "flow", "FAILED"] == 2
    assert before["executions_ended_total", "flow", "COMPLETED"] == 1
    assert before["executions_ended_total", "idle", "FAILED"] == 0
    took = pytest.approx((done.finished_at - done.started_at).total_seconds(), abs=0.001)
    assert before["execution_duration_seconds_sum", "flow"] == took
    assert before["last_success_duration_seconds", "flow"] == took

    project.cli("prune", "--older-than", "1ms")
    after = scrape()
    assert after["executions", "COMPLETED"] == after["executions", "FAILED"] == 0
    counters = [key for key in before if key[0].endswith(("_total", "_bucket", "_sum", "_count"))]
    assert [after[key] for key in counters] == [before[key] for key in counters]


@pytest.mark.long
def test_recoveries_are_counted(project):
    project.workflow(step("a", idempotent=True), name="safe", recovery=resuming())
    project.workflow(step("b"))
    project.crash_in("a", command=("run", "safe", "--id", "s"))
    project.crash_in("b")
    scrape = scraper(project)
    project.reach("COMPLETED", "s")
    until(lambda: project.api.show("x").reason)
    values = scrape()
    assert values["interruptions_total", "safe"] == values["interruptions_total", "flow"] == 1
    recoveries = {key[1:]: n for key, n in values.items() if key[0] == "recoveries_total" and n}
    assert recoveries == {("safe", "resumed"): 1, ("flow", "not_resumed"): 1}


@pytest.mark.long
def test_pools_and_the_age_of_the_queue(project):
    project.write("onward.yaml", "pools: {db: 2}")
    items = {"items": [1, 2, 3, 4, 5], "concurrency": 5}
    project.workflow({"id": "a", "run": "sleep 600", "pool": "db", "forEach": items}, name="loads")
    project.workflow(approval("ask"), concurrency=1)
    project.api.run("flow", id="old")
    project.api.cancel("old")
    project.api.run("flow", id="asks")
    project.query("UPDATE executions SET created_at = created_at - 9000")
    project.query("UPDATE audit SET at = at - 9000")
    scrape = scraper(project)
    assert scrape()["queue_age_seconds", "flow"] == 0

    began = time.time()
    project.api.retry("old", detach=True)
    assert 0 < scrape()["queue_age_seconds", "flow"] < time.time() - began
    project.api.run("flow", id="new", detach=True)
    project.query("UPDATE executions SET created_at = created_at - 500 WHERE id = 'new'")
    assert 500 < scrape()["queue_age_seconds", "flow"] < 500 + time.time() - began

    project.api.run("loads", detach=True)
    until(lambda: scrape()["pool_steps_waiting", "db"] == 3)
    values = scrape()
    assert values["pool_places", "db"] == values["pool_places_held", "db"] == 2
    assert values["queue_age_seconds", "loads"] == 0
