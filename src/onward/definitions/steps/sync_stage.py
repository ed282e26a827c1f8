"""A stage of an asset's sync. Onward writes these steps itself; a workflow cannot have one."""

import json
from collections.abc import Mapping
from typing import Any

from onward.core.attempts import Job
from onward.definitions.steps.base import ProcessStep


class SyncStage(ProcessStep):
    args: tuple[str, ...]
    part: str = ""
    """The JSON of the job that does the work of `args`, in a process that it shares with others."""

    def job(self, scope: Mapping[str, Any]) -> Job:
        if self.part:
            return Job(**json.loads(self.part), env=self.env, is_isolated=True)
        return Job(argv=self.args, env=self.env, is_isolated=True)
