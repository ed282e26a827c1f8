"""Setting up an attempt's job on this host: its place, its variables, its secrets, its script."""

import errno
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from onward.core.attempts import Job, Launch, NotStarted
from onward.core.disk import discard_file
from onward.core.scripts import flaw_of, missing_program, runner_of
from onward.runners.keeper.log import Log
from onward.runners.keeper.secrets import has_secrets, revealed, shown_as
from onward.runners.keeper.spawn import Spawned
from onward.runners.keeper.surroundings import ProjectFolder, Surroundings, encoded

if TYPE_CHECKING:
    from onward.core.masking import Mask

_SHORTEST_CONCEALED = 8  # shorter values, such as 1 or true, turn up in any error


class JobSetup:
    """Reads what one attempt's job takes from this host, and keeps that out of what is stored."""

    def __init__(self, project: ProjectFolder, script_file: str) -> None:
        self._project = project
        self._script_file = script_file
        self._has_script = False
        self._mask: Mask | None = None
        self._stand_ins: dict[str, str] = {}  # by the value of each secret
        self._from_files: dict[str, str] = {}

    def settle(self, launch: Launch, log: Log) -> tuple[Job, Surroundings]:
        """Returns the job with its secrets filled in, and where it runs."""
        project = self._project
        job, around = launch.job, project.place_of(launch)
        from_files = self._from_files = project.read_files(launch, around)
        if has_secrets(launch):
            env = project.env | from_files if from_files else project.env
            elsewhere = dict.fromkeys(project.secrets_elsewhere(launch, around), "***")
            if shown := shown_as(launch, project.env) | shown_as(launch, env) | elsewhere:
                from onward.core import masking

                self._mask = masking.Mask(shown)
                if not launch.is_check:  # what that prints may be a version
                    log.mask_with(self._mask)
            self._stand_ins = {env[n]: it for n, it in launch.secrets.items() if env.get(n)}
            job = revealed(launch, env) if launch.secrets else job
        return job, project.with_own(around, {**from_files, **job.env}, job.python)

    def spawn(
        self, job: Job, around: Surroundings, variables: Mapping[str, str], log: Log
    ) -> Spawned:
        project, argv = self._project, self._argv_of(job, around, log)
        try:
            return Spawned(argv, project.environment_in(around) | encoded(variables), around.folder)
        except OSError as error:
            if flaw := flaw_of(argv[0], around.folder, project.search_path_in(around)):
                raise NotStarted(flaw) from None
            if job.is_script and argv is job.argv and error.errno == errno.ENOENT:
                raise NotStarted(f"shell: {argv[0]} is not installed") from None
            raise

    def remove_script(self) -> None:
        if self._has_script:
            discard_file(self._script_file)

    def masked_json(self, output: str) -> str:
        return self._mask.on_json(output) if self._mask else output

    def with_stand_ins(self, saying: str) -> str:
        if not self._stand_ins:
            return saying
        from onward.runners.keeper import sayings

        return sayings.with_stand_ins(saying, self._stand_ins, self.masked)

    def masked(self, text: str) -> str:
        return self._mask.on_text(text) if self._mask else text

    def without_env_files(self, error: str) -> str:
        """Clears an error, which may quote anything, of what an env file holds."""
        values = self._from_files.items()
        if shown := {v: f"${{{name}}}" for name, v in values if len(v) >= _SHORTEST_CONCEALED}:
            from onward.core import masking

            return masking.Mask(shown).on_text(self.masked(error))
        return error

    def _argv_of(self, job: Job, around: Surroundings, log: Log) -> Sequence[str]:
        """Gives a script to the program that its #! line names, if it has one and that is there."""
        if not (job.is_script and (runner := runner_of(job.argv[-1]))):
            return job.argv
        if missing := missing_program(runner, around.folder, self._project.search_path_in(around)):
            log.note(f"{missing} is not installed, so {job.argv[0]} runs this script")
            return job.argv
        self._has_script = True
        with open(self._script_file, "wb") as file:
            file.write(os.fsencode(job.argv[-1]))
        return [*runner, self._script_file]
