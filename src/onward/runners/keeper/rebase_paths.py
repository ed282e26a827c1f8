"""The rules name an execution's folder as it was where it began. Here it may lie elsewhere."""

import json
import os
import re
from typing import Any

from onward.core.attempts import Job


def job_here(job: Job, theirs: str, ours: str) -> Job:
    if not theirs or theirs == ours:
        return job
    from onward.core.masking import map_leaves

    # A template may have made JSON of a path.
    forms = {_in_json(theirs): _in_json(ours), theirs: ours}

    def translate(leaf: Any) -> Any:
        return _replaced(leaf, forms) if isinstance(leaf, str) else leaf

    argv, arguments, env = map_leaves(translate, [job.argv, job.arguments, job.env])
    cwd, env_file, python = map(translate, (job.cwd, job.env_file, job.python))
    return job._replace(
        argv=argv, arguments=arguments, env=env, cwd=cwd, env_file=env_file, python=python
    )


def output_there(output: str, theirs: str, ours: str) -> str:
    """Rewrites the paths in an output's JSON, even those whose links the step has resolved."""
    if not theirs or f"/{os.path.basename(ours)}" not in output:
        return output
    forms = (theirs, ours, os.path.realpath(ours))  # a flow has `theirs`, which may end in `ours`
    return _replaced(output, {_in_json(form): _in_json(theirs) for form in forms})


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _replaced(text: str, forms: dict[str, str]) -> str:
    return re.sub("|".join(map(re.escape, forms)), lambda found: forms[found[0]], text)
