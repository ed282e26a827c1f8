"""Onward runs workflows, picks up after any crash, and never repeats a side effect by itself."""

# Nothing is imported here: under `python -m onward`, the project's files are still on the path.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from onward.core.context import Context, context
    from onward.definitions.problems import Problem
    from onward.definitions.steps.action import Action
    from onward.errors import LedgerUnavailable, OnwardError, Refused, StepFailed
    from onward.flows.controls import approval, event, module, sleep
    from onward.flows.decorators import Call, StepFunction, flow, step
    from onward.project.asset_views import AssetDetail, AssetStatus
    from onward.project.explain import Forecast
    from onward.project.project import Project
    from onward.project.rare_views import Backfill, Bulk, Pause, Pool, Rehearsal, RetryPreview
    from onward.project.views import AuditEvent, Execution, LogChunk, Notification, Step
    from onward.project.workflows import Workflow

__all__ = [
    "Action",
    "AssetDetail",
    "AssetStatus",
    "AuditEvent",
    "Backfill",
    "Bulk",
    "Call",
    "Context",
    "Execution",
    "Forecast",
    "LedgerUnavailable",
    "LogChunk",
    "Notification",
    "OnwardError",
    "Pause",
    "Pool",
    "Problem",
    "Project",
    "Refused",
    "Rehearsal",
    "RetryPreview",
    "Step",
    "StepFailed",
    "StepFunction",
    "Workflow",
    "approval",
    "context",
    "event",
    "flow",
    "module",
    "sleep",
    "step",
]

# Keepers and interpreters import this package too, and must not pay for the engine.
_HOMES = (
    "errors",
    "core.context",
    "flows.decorators",
    "flows.controls",
    "definitions.problems",
    "project.views",
    "project.rare_views",
    "definitions.steps.action",
    "project.project",
    "project.workflows",
    "project.explain",
    "project.asset_views",
)


def __getattr__(name: str) -> object:
    if name not in (*__all__, "testing"):
        raise AttributeError(f"module 'onward' has no attribute '{name}'")
    from importlib import import_module

    if name == "testing":
        return import_module("onward.testing")
    homes = (import_module(f"onward.{home}") for home in _HOMES)
    globals()[name] = next(getattr(home, name) for home in homes if hasattr(home, name))
    return globals()[name]
