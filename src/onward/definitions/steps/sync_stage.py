"""A stage of an asset's sync. Onward writes these steps itself; a workflow cannot have one."""

from collections.abc import Mapping
from typing import Any

from onward.core.attempts import Job
from onward.definitions.steps.base import ProcessStep


class SyncStage(ProcessStep):
    args: tuple[str, ...]

    def job(self, scope: Mapping[str, Any]) -> Job:
        return Job(argv=self.args, env=self.env, is_isolated=True)
