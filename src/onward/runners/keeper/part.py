"""An attempt or a check that shares one process with others."""

import math

from onward.core.attempts import Launch, Receipt
from onward.runners.keeper.log import Log
from onward.runners.keeper.loop import Task, Waiting


class Part:
    """What passes between the run of one launch and the run of its batch."""

    def __init__(self, launch: Launch, task: Task) -> None:
        self.launch = launch
        self.task = task
        self.log: Log | None = None  # once it is ready for the process to start
        self.receipt: Receipt | None = None
        self.is_over = False  # its own run has ended, perhaps before it was ready
        self.has_begun = False
        self.times_out_at = math.inf

    def await_receipt(self, log: Log) -> Waiting[Receipt]:
        self.log = log
        while self.receipt is None:
            yield math.inf
        return self.receipt
