"""`retry --new-key`, against a service that stores its reply under each idempotency key."""

import pytest
from services import Reply, serving


@pytest.fixture
def shop():
    """It declines a card until `has_funds`, and says whether a key has been charged."""
    stored = {}

    def answer(seen):
        if seen.method == "GET":
            return Reply(seen.query["key"] in service.charged)
        if (key := seen.headers["Idempotency-Key"]) in stored:
            return stored[key]._replace(headers={"Idempotent-Replayed": "true"})
        service.charged += [key] * service.has_funds
        return stored.setdefault(key, Reply({}, 200 if service.has_funds else 402))

    with serving() as service:
        service.answer, service.has_funds, service.charged = answer, False, []
        yield service


def charge(shop, id="pay", **keys):
    return {"id": id, "type": "http", "method": "POST", "url": shop.url, "json": {}, **keys}


@pytest.mark.long
def test_only_a_new_key_gets_past_a_stored_refusal(project, shop):
    kept = {"id": "kept", "run": "true"}
    pay, last = charge(shop, idempotencyKey="7"), charge(shop, "last", idempotencyKey="8")
    project.workflow(kept, pay, last)
    project.api.run("flow", id="x")
    shop.has_funds = True
    again = project.cli("retry", "x", code=1)
    assert "replayed for its idempotency key" in again.stderr
    assert "onward retry x --new-key" in again.stderr
    preview = project.api.preview_retry("x", new_key=True)
    assert (preview.keeps, preview.new_keys) == (("kept",), ("pay",))
    project.cli("retry", "x", "--new-key")
    assert shop.charged == ["7-renewed-1", "8"]
    assert "New idempotency keys: 'pay'" in project.events("execution.retried")[-1].message


def test_an_idempotent_step_counts_as_a_repeat_under_a_new_key(project, shop):
    project.workflow(charge(shop, idempotent=True, forEach=[1]))
    project.api.run("flow", id="x")
    assert project.api.preview_retry("x").repeats == ()
    assert project.api.preview_retry("x", new_key=True).repeats == ("pay[0]",)


@pytest.mark.parametrize("was_charged", [False, True])
def test_verify_is_asked_with_the_old_key(project, shop, was_charged):
    verify = {"type": "http", "url": shop.url, "query": {"key": "{{ idempotencyKey }}"}}
    project.workflow(charge(shop, idempotencyKey="7", verify=verify))
    project.api.run("flow", id="x")
    shop.has_funds, shop.charged = True, ["7"] * was_charged
    assert project.api.retry("x", new_key=True).status == "COMPLETED"
    assert shop.seen[1].query == {"key": "7"}
    assert shop.charged == ["7" if was_charged else "7-renewed-1"]


@pytest.mark.parametrize(("force", "key"), [(False, "7"), (True, "7-renewed-1")])
def test_with_no_answer_only_force_gives_a_new_key(project, shop, force, key):
    project.workflow(charge(shop, idempotencyKey="7", idempotent=True, verify="exit 1"))
    project.api.run("flow", id="x")
    project.api.retry("x", new_key=True, force=force)
    assert [seen.headers["Idempotency-Key"] for seen in shop.seen] == ["7", key]


@pytest.mark.long
def test_a_later_retry_without_the_flag_keeps_the_key(project, shop):
    project.workflow(charge(shop, idempotencyKey="7", verify="exit 1"))
    project.api.run("flow", id="x")
    project.api.retry("x", new_key=True)
    project.api.retry("x", force=True)
    assert [seen.headers["Idempotency-Key"] for seen in shop.seen] == ["7", "7"]


@pytest.mark.long
def test_new_keys_are_not_advised_where_an_effect_may_stand(project, shop):
    broken = Reply(status=500, headers={"Idempotent-Replayed": "true"})
    shop.script = [Reply(status=402), broken]
    steps = (charge(shop, id, idempotent=True, dependsOn=[]) for id in "ab")
    project.workflow(*steps, failFast=False)
    told = project.cli("run", "flow", "--id", "x", code=1).stderr
    assert "onward retry x" in told and "--new-key" not in told
    errors = " ".join(step.error for step in project.api.show("x").steps)
    assert "may have had its effect" in errors and "answered 402" in errors


@pytest.mark.long
def test_a_call_of_a_flow_can_get_a_new_key(project):
    code = """
import onward

@onward.step
def pay():
    if not onward.context().idempotency_key.endswith("-renewed-1"):
        raise ValueError("declined")

def main():
    pay()
"""
    project.write("shop.py", code)
    project.workflow({"id": "f", "type": "flow", "call": "shop:main"})
    assert project.api.run("flow", id="x").status == "FAILED"
    assert project.api.retry("x", new_key=True).status == "COMPLETED"


def test_an_undo_can_get_a_new_key(project, shop):
    undo = charge(shop, idempotencyKey="refund")
    del undo["id"]
    project.workflow({"id": "a", "run": "true", "compensate": undo}, {"id": "b", "run": "false"})
    project.api.run("flow", id="x")
    shop.has_funds = True
    project.api.retry("x", start="@undo", new_key=True)
    assert shop.charged == ["refund-renewed-1"]
