"""Making the plan of each step that a flow calls."""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from onward.definitions.settings.model import Settings
from onward.definitions.workflows.calls import call_definition, with_modules
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.live_catalog import workflows_of
from onward.definitions.workflows.plan import Plan
from onward.engine.submission import require_workers_and_pools, vars_for
from onward.errors import NotFound
from onward.rules.executions.preparation import MakeCall


def plan_of_call(project: Path, settings: Settings, wish: MakeCall) -> Plan:
    if "module" in wish.step:
        plan = Plan(call_definition(wish.step, partial(_home_of, project, wish.home)))
    else:
        plan = _plan_without_modules(json.dumps(wish.step))
    require_workers_and_pools(plan, settings)
    wish.record.vars = vars_for(plan, settings, wish.record.vars)
    return plan


def with_newer_calls(project: Path, latest: Definition, called: Iterable[Definition]) -> Plan:
    """Returns the plan of `latest`, which knows what has become of the modules of those calls."""
    plan = Plan(latest)
    for old in (old for old in called if len(old.workflows) > 1):
        with suppress(NotFound):  # a call of a module that is gone goes on as it was
            new = with_modules(
                old.trees[old.name], old.workflow, partial(_home_of, project, latest)
            )
            plan.newer |= {old.hash: Plan(new)} if new.hash != old.hash else {}
    return plan


def _home_of(project: Path, own: Definition, module: str) -> Definition:
    return own if module in own.workflows else workflows_of(project).plan(module).definition


@lru_cache(maxsize=256)
def _plan_without_modules(step: str) -> Plan:
    return Plan(call_definition(json.loads(step), dict[str, Definition]().__getitem__))
