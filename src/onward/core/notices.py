"""Which audit events notify people, and when."""

INTERRUPTED = "execution.interrupted"

NOTIFIED = (
    INTERRUPTED,
    "execution.failed",
    "approval.requested",
    "schedule.missed",
    "schedule.skipped",
    "schedule.late",
    "undo.stopped",
    "trigger.failed",
    "workflows.invalid",
    "asset.error",
    "asset.suspended",
    "asset.alert",
    "resources.invalid",
    "channel.failed",
    "engine.trouble",
    "ledger.went_back",
)
"""The audit events that are also notifications."""

ON_REQUEST = ("execution.auto_resume.skipped", "step.waiting")
"""The audit events that notify only a channel that lists them."""

HOURLY = ("schedule.skipped", "trigger.failed")
"""The events that can come with each tick or request, and so notify once an hour per workflow."""

ON_PURPOSE = (("schedule.skipped", "paused"),)
"""The types and reasons of the events that a person asked for, and that so notify nobody."""

SETTLING = {
    "execution.settled": INTERRUPTED,
    "approval.withdrawn": "approval.requested",
}
"""The events that take a notification back, and so go wherever that one went."""

OF_RESTARTS = (INTERRUPTED, "execution.auto_resume", "execution.auto_resume.skipped")
"""The events that bear on what the notification of an interruption says."""
