"""What templates see, and the values that an execution works out from them."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import takewhile
from operator import is_not
from typing import Any
from urllib.parse import unquote

from onward.core.attempts import MAX_OUTPUT_BYTES, step_folder
from onward.core.iso_times import iso_time
from onward.core.outputs import decode_output
from onward.definitions.templates.date_filters import ZONE
from onward.definitions.templates.render import (
    Reference,
    TemplateError,
    as_text,
    references,
    render,
)
from onward.definitions.workflows.model import Workflow
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import split_item
from onward.definitions.workflows.plan import Plan, output_references, path_in
from onward.rules.executions.state import ExecutionState
from onward.rules.records import StepRecord
from onward.rules.transitions import Status, StepStatus
from onward.rules.triggers import trigger_scope

Scope = dict[str, Any]
Uses = Collection[Reference]

MAX_KEY_CHARACTERS = 500
_RESULT_BYTES = 60  # at least, around an item and its output
_NO_FILES = "@none"  # no step has that id
_READ_AT_ONCE_BYTES = 8_000_000  # of a loop's outputs; any more are read only if they are used
_parsed = lru_cache(maxsize=16)(json.loads)  # each of many items may read one large value


def scope_of(state: ExecutionState, node: Node, uses: Uses) -> Scope:
    scope = _scope_in(state, node.home, uses)
    own = node.undoes or node
    if own.is_round and own.parent:
        scope |= _round_scope(state, own.parent, int(own.name), uses)
    elif own.is_item and own.parent and own.parent.for_each:
        scope["item"] = own.parent.for_each.item_from(state.step(own).item or "null")
    if node.call and (node.call.module or any(used.root == "inputs" for used in uses)):
        scope["inputs"] = json.loads(state.step(node.call).item or "")
    if node.undoes and any(used.root == "output" for used in uses):
        scope["output"] = _output(state.step(node.undoes))
    return scope


def _round_scope(state: ExecutionState, loop: Node, round: int, uses: Uses) -> Scope:
    is_used = round > 1 and any(used.root == "previous" for used in uses)
    before = state.window.record_at(f"{loop.path}[{round - 1}]") if is_used else None
    return {"round": round, "previous": _output(before) if before else None}


def last_round(state: ExecutionState, loop: Node) -> StepRecord | None:
    rounds = state.step(loop).rounds
    return state.window.record_at(f"{loop.path}[{rounds}]") if rounds else None


def until_holds(state: ExecutionState, loop: Node, last: StepRecord) -> bool:
    assert loop.repeat
    scope = scope_of(state, loop, loop.uses)
    scope |= _round_scope(state, loop, state.step(loop).rounds, loop.uses)
    if any(used.root == "output" for used in loop.uses):
        scope["output"] = _output(last)
    return _is_true(loop.repeat.until, scope, "repeat.until", "output")


def _scope_in(state: ExecutionState, module: Node | None, uses: Iterable[Reference]) -> Scope:
    """Returns only what `uses` names, so that a template's cost does not grow with the workflow."""
    record, workflow = state.record, state.plan.workflow
    scope: Scope = {ZONE: zone_in(state.plan, module)}
    for root, name, member in uses:
        if root == "steps" and name:
            view = scope.setdefault("steps", {}).setdefault(name, {})
            _show_step(state, state.plan.nodes[path_in(module, name)], member, view)
        elif root == "inputs":
            inputs = _parsed((state.step(module).inputs if module else record.inputs) or "")
            scope[root] = inputs
        elif root == "execution":
            ending = record.ending
            scope[root] = {
                "id": record.id,
                "workflow": record.workflow,
                "createdAt": iso_time(record.created_at),
                "status": (ending.status if ending else Status.RUNNING).value,
                "error": ending.message if ending and ending.status != Status.COMPLETED else None,
            }
        elif root == "trigger" and root not in scope:
            scope[root] = trigger_scope(workflow, record.trigger_info, record.created_at)
        elif root == "vars":
            scope[root] = _parsed(record.vars or "{}")
        elif root == "secrets":
            scope[root] = stand_ins(state)
    return scope


def zone_in(plan: Plan, module: Node | None) -> str:
    """Returns the `timezone` of the nearest module that states one, or else the workflow's zone."""
    while module and module.module and not module.module.timezone:
        module = module.home
    return (module and module.module and module.module.timezone) or plan.workflow.zone


def stand_ins(state: ExecutionState) -> dict[str, str]:
    """Returns what templates give for secrets, which a keeper replaces. No data can guess it."""
    if not state.plan.secrets:
        return {}
    salt = hashlib.sha256(f"secrets of {state.record.uid}".encode()).hexdigest()[:16]
    return {name: f"[secret:{name}:{salt}]" for name in state.plan.secrets}


def _show_step(state: ExecutionState, node: Node, member: str | None, view: Scope) -> None:
    step = state.step(node)
    view["status"], view["error"] = step.status.value, step.error
    step = (last_round(state, node) if node.repeat else None) or step
    # Only an attempt empties a folder, so one that has had none since a reset holds old files.
    is_stale = step.attempts and step.started_at is None and step.status != StepStatus.COMPLETED
    folder = _NO_FILES if is_stale else step_folder(step.path)
    view["artifacts"] = f"{state.folder}/artifacts/{folder}"
    if member in ("output", None) and "output" not in view:
        if not (node.for_each and step.is_listed):
            view["output"] = _output(step)
        elif step.status != StepStatus.COMPLETED:
            view["output"] = _results(state, node)
        else:
            if node.path not in state.results:
                state.results[node.path] = _results(state, node)
            view["output"] = state.results[node.path]


def _output(step: StepRecord) -> Any:
    if why := _why_not_kept(step):
        raise TemplateError(why)
    try:
        return _parsed(step.output_text)
    except ValueError:
        raise TemplateError(
            f"the output of step '{step.path}' holds a number with too many digits; give it as text"
        ) from None


def _why_not_kept(step: StepRecord) -> str | None:
    if step.output is not None or step.status != StepStatus.COMPLETED:
        return None
    return (
        f"the output of step '{step.path}' is over the limit of 1 MiB, so it was not kept; "
        "write it to a file in $ONWARD_ARTIFACTS and pass that artifact instead"
    )


def _results(state: ExecutionState, loop: Node) -> list[Mapping[str, Any]]:
    items = list(state.window.items_of(loop))
    if sum(step.output_size for step in items) > _READ_AT_ONCE_BYTES:
        return [_LazyResult(step) for step in items]
    outputs = state.window.outputs(items)
    return [_result(step, decode_output(text)) for step, text in zip(items, outputs, strict=True)]


def _result(step: StepRecord, output: Any) -> Scope:
    return {
        "key": unquote(split_item(step.path)[1]),
        "item": json.loads(step.item or "null"),
        "status": step.status.value,
        "output": output,
        "error": _why_not_kept(step) or step.error,
    }


class _LazyResult(Mapping[str, Any]):
    """An item's result, whose output is read from the ledger when a template asks for it."""

    def __init__(self, step: StepRecord) -> None:
        self._step, self._rest = step, _result(step, None)

    def __getitem__(self, key: str) -> Any:
        return decode_output(self._step.output_text) if key == "output" else self._rest[key]

    def __contains__(self, key: object) -> bool:
        return key in self._rest

    def __iter__(self) -> Iterator[str]:
        return iter(self._rest)

    def __len__(self) -> int:
        return len(self._rest)

    def __deepcopy__(self, _: object) -> "_LazyResult":
        return self

    def __repr__(self) -> str:
        return repr(dict(self))


def loop_output(state: ExecutionState, loop: Node) -> str | None:
    """Returns the output that is shown. Templates read the items, so its limit spares them."""
    if loop.repeat:
        last = last_round(state, loop)
        return last.output_text if last and not _why_not_kept(last) else None
    least = _RESULT_BYTES * state.window.count(loop)
    for step in state.window.items_of(loop):
        least += len(step.item or "") + step.output_size
        if least > MAX_OUTPUT_BYTES:
            return None
    return kept(json.dumps(_results(state, loop), ensure_ascii=False))


def is_wanted(state: ExecutionState, node: Node) -> bool:
    if node.when is None:
        return True
    scope = scope_of(state, node, references(node.when))
    return _is_true(node.when, scope, "when", "steps.ID.output")


def _is_true(expression: str, scope: Scope, field: str, example: str) -> bool:
    value = render(expression, scope, field)
    if isinstance(value, str) and value.strip().lower() in ("false", "no", "0"):
        raise TemplateError(
            f"{field}: the result is the text {value!r}, which would count as true; "
            f"compare it, as in {example} == 'true'"
        )
    return bool(value)


def outputs_of(state: ExecutionState, module: Node | None) -> str:
    workflow = module.module if module and module.module else state.plan.workflow
    scope = _scope_in(state, module, output_references(workflow))
    return json.dumps(render(workflow.outputs, scope, "outputs"), ensure_ascii=False)


def kept(output: str) -> str | None:
    return output if len(output.encode()) <= MAX_OUTPUT_BYTES else None


def idempotency_key(state: ExecutionState, node: Node, scope: Scope) -> str:
    key, renewals = _first_key(state, node, scope), state.step(node).renewals
    return f"{key}-renewed-{renewals}" if renewals else key


def _first_key(state: ExecutionState, node: Node, scope: Scope) -> str:
    if (template := node.step.idempotency_key) is not None:
        key, own = _key("idempotencyKey", template, scope), node.undoes or node
        has_round = any(used.root == "round" for used in references(template))
        return f"{key}-{own.name}" if own.is_round and not has_round else key
    for caller in node.ancestors():
        if (caller.module or caller.is_flow) and caller.step.idempotency_key is not None:
            inside = takewhile(partial(is_not, caller), (node, *node.ancestors()))
            work = "".join(f"-{_work_of(state, call)}" for call in inside if call.is_call)
            path = node.path.removeprefix(caller.path)
            return f"{state.step(caller).idempotency_key}{path}{work}"
    seed = f"{state.record.uid}/{node.path}#{state.step(node).generation}"
    return hashlib.sha256(seed.encode()).hexdigest()[:32]


def _work_of(state: ExecutionState, call: Node) -> str:
    """A call's path is only its place in a sequence. This tells its work, in any execution."""
    arguments = state.step(call).item or ""
    for name, stand_in in stand_ins(state).items():
        arguments = arguments.replace(stand_in, name)
    return hashlib.sha256(f"{call.tree.get('call')} {arguments}".encode()).hexdigest()[:16]


def execution_key(workflow: Workflow, inputs: dict[str, Any], trigger: Scope) -> str | None:
    if workflow.key is None:
        return None
    return _key("key", workflow.key, {"inputs": inputs, "trigger": trigger, ZONE: workflow.zone})


def _key(field: str, template: str, scope: Scope) -> str:
    value = render(template, scope, field)
    # An empty key would quietly make unrelated work look the same.
    if value is None or value == "":
        raise TemplateError(f"{field}: {template} is empty")
    if len(key := as_text(value)) > MAX_KEY_CHARACTERS:
        raise TemplateError(f"{field}: over the limit of {MAX_KEY_CHARACTERS} characters")
    return key
