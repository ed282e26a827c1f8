"""Several hosts: one project and one PostgreSQL ledger, and a state folder for each."""

import os
import shutil
from unittest.mock import patch

from relay import Relay

LEASE = "leaseDuration: 3s\n"


class Host:
    """`network` is its own way to PostgreSQL."""

    def __init__(self, project, name, postgres):
        self._project = project
        self.state, self.network = project.folder / f"state-{name}", Relay(postgres.port)
        url = os.environ["ONWARD_DATABASE_URL"].replace(
            f":{postgres.port}", f":{self.network.port}"
        )
        self._env = {"ONWARD_STATE_DIR": str(self.state), "ONWARD_DATABASE_URL": url, "HOST": name}

    def __getattr__(self, name):
        """Whatever a project can do, done on this host."""

        def done_here(*words, **options):
            with self.here():
                return getattr(self._project, name)(*words, **options)

        return done_here

    def here(self):
        return patch.dict(os.environ, self._env)

    def lose(self, engine):
        engine.kill_everything()
        shutil.rmtree(self.state)
