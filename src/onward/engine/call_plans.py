"""Making the plan of each step that a flow calls."""

import json
from functools import lru_cache
from pathlib import Path

from onward.definitions.settings.model import Settings
from onward.definitions.workflows.calls import call_definition
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.live_catalog import workflows_of
from onward.definitions.workflows.plan import Plan
from onward.engine.submission import require_workers_and_pools, vars_for
from onward.rules.executions.preparation import MakeCall


def plan_of_call(project: Path, settings: Settings, wish: MakeCall) -> Plan:
    def home_of(module: str) -> Definition:
        is_stored = module in wish.home.workflows
        return wish.home if is_stored else workflows_of(project).plan(module).definition

    if "module" in wish.step:
        plan = Plan(call_definition(wish.step, home_of))
    else:
        plan = _plan_without_modules(json.dumps(wish.step))
    require_workers_and_pools(plan, settings)
    wish.record.vars = vars_for(plan, settings, wish.record.vars)
    return plan


@lru_cache(maxsize=256)
def _plan_without_modules(step: str) -> Plan:
    return Plan(call_definition(json.loads(step), dict[str, Definition]().__getitem__))
