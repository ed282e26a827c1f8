"""Keeping secrets out of what a flow's body says, which is stored.

A stand-in turns back into its secret in a job. So only the very value is replaced, and only where
it is on its way to a job: anything else would come out changed.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from onward.core.masking import map_leaves

_TEMPLATE = r"\{\{.*?\}\}"
_READ_BY_THE_ENGINE = ("wait", "event")  # the types whose arguments reach no job
_NOT_FOR_A_JOB = ("type", "call", "method", "settle", "timeout", "answer")  # of a `verify`


def with_stand_ins(text: str, stand_ins: Mapping[str, str], masked: Callable[[str], str]) -> str:
    """`stand_ins` are by the value of each secret. `masked` is for what is only shown."""
    said = json.loads(text)
    known = {**{one: one for one in stand_ins.values()}, **stand_ins}
    values = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))

    def hidden(data: Mapping[str, Any], pattern: str, but: tuple[str, ...] = ()) -> dict[str, Any]:
        def hide(leaf: Any) -> Any:
            if not isinstance(leaf, str):
                return leaf
            return re.sub(pattern, lambda found: known.get(found[0], found[0]), leaf)

        return {key: it if key in but else map_leaves(hide, it) for key, it in data.items()}

    call = said.get("call")
    if call and call["step"]["type"] not in _READ_BY_THE_ENGINE:
        call["arguments"] = hidden(call["arguments"], values)
    for step in (*([call["step"]] if call else ()), *(step for _, step in said["again"])):
        for key in step.keys() & {"env", "verify"}:
            outside_templates = f"{_TEMPLATE}|{values}"
            if isinstance(step[key], dict):
                step[key] = hidden(step[key], outside_templates, _NOT_FOR_A_JOB * (key != "env"))
            else:
                step |= hidden({key: step[key]}, outside_templates)
    if "changed" in said:
        said["changed"] = masked(said["changed"])
    return json.dumps(said)
