"""The files that steps leave, the bucket that may hold them, and the pruning of them."""

from onward.errors import BucketUnavailable
from torture.verdict import hold


class Storage:
    """Stands in for `ExecutionObjects`, and judges what a step is given to start with."""

    def __init__(self, world):
        self._world, self._fleet, self._ledger = world, world.fleet, world.ledger
        self._has_bucket = world.project.settings.has_bucket
        self._stored = set()
        self._makers = {}  # by output: the attempt that gave it, and whether that left files
        self.pruned = set()

    def leave_files(self, launch, receipt):
        """Returns the receipt of an attempt that has completed, and may have left a file."""
        has_files = self._world.dice.random() < (0.6 if self._has_bucket else 0.2)
        self._makers[receipt.output] = launch.attempt, has_files
        if not has_files:
            return receipt
        self._stored.add(launch.attempt)
        return receipt._replace(artifacts=["file"], is_stored=self._has_bucket)

    def attempts_with(self, _kind):
        if self._world.dice.random() < 2 * self._world.risk:
            raise BucketUnavailable("it is down")
        return self._stored if self._fleet.has_artifacts else set()

    def on_start(self, launch):
        env = launch.job.env
        if "TOKEN" in env:
            hold(env["TOKEN"] == launch.secrets.get("TOKEN"), "a step got no value for its secret")
        if self._has_bucket and (maker := self._makers.get(f'"{env.get("VALUE")}"')):
            given = [need[1:] for needs in launch.needs.values() for need in needs]
            hold(maker in given, "a step got the files of another attempt")

    def on_commit(self, rows):
        for _, id, uid, status, _ in (row for row in rows if row[0] == "pruned"):
            hold(status in ("COMPLETED", "FAILED", "CANCELLED"), "it pruned an unfinished one")
            running = (p.launch for p in self._fleet.processes.values() if p.launch.is_recorded)
            heard = (one for one in running if one.attempt not in self._world.witness.lost)
            hold(all(one.uid != uid for one in heard), "it pruned an execution that still ran")
            self.pruned.add(id)

    def remove_folder(self, folder):
        sql = "SELECT 1 FROM executions WHERE uid = ?"
        is_kept = self._ledger.database.rows(sql, [folder.rpartition("/")[2]])
        hold(not is_kept, "an execution was left without its files")

    def remove(self):
        pass
