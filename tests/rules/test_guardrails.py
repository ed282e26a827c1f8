"""What failed syncs do to an asset, by example."""

from onward.definitions.settings.model import Settings
from onward.rules.assets import guardrails
from onward.rules.assets.records import AssetRecord

SETTINGS = Settings(cooldownInitialSecs=30, cooldownMaxSecs=100, maxConsecutiveSyncFailures=5)


def test_a_cooldown_doubles_up_to_its_limit_and_then_the_asset_is_suspended():
    record, cooldowns = AssetRecord("orders"), []
    for _ in range(4):
        guardrails.count_failure(record, SETTINGS, 0, "it failed")
        cooldowns.append(record.cooldown_until)
    assert (cooldowns, record.suspension) == ([30, 60, 100, 100], None)
    (event,) = guardrails.count_failure(record, SETTINGS, 0, "it failed")
    assert (event.reason, record.suspension) == ("too_many_failures", "guardrail")


def test_lifting_a_halt_is_no_leave_to_repeat_an_effect():
    record = AssetRecord("bills", sync_is_unsafe=True)
    guardrails.halt(record, 0, "ann", None)
    guardrails.count_failure(record, SETTINGS, 0, "it failed")
    guardrails.resume(record, 0, "ann")
    assert record.suspension == "unsafe"
    guardrails.resume(record, 0, "ann")
    assert record.suspension is None
