"""Finishing the uploads of a keeper that died, so that a step which had ended need not run again.

It holds that keeper's lock meanwhile. It tries once; whoever looks next starts it again.
"""

import os
import sys
from contextlib import suppress

from onward.core import paths
from onward.core.attempts import AttemptNumber
from onward.core.bucket import Bucket
from onward.core.bucket_layout import ExecutionObjects
from onward.errors import BucketError
from onward.runners.keeper.bucket_attempt import unreadable
from onward.runners.keeper.journal import JournalReader, JournalWriter, receipt_line
from onward.runners.keeper.upload import Upload

_TIMEOUT_SECONDS = 20


def main(path: str, descriptor: str) -> None:
    journal, writer = JournalReader(path), JournalWriter(int(descriptor))
    journal.catch_up()
    for attempt, (receipt, place) in journal.unsent.items():
        stored = ExecutionObjects(
            Bucket(**place["bucket"], timeout_seconds=_TIMEOUT_SECONDS), place["uid"]
        )
        folder, step = paths.execution_folder(place["state"], place["uid"]), place["step"]
        log = paths.log_file(folder, step, AttemptNumber.from_stored(place["number"]))
        upload = Upload(stored, attempt, log, paths.artifacts_folder(folder, step))
        try:
            for _ in upload.rest():
                pass
        except OSError as error:
            receipt = unreadable(receipt, error)
        writer.append(receipt_line(receipt._replace(is_stored=upload.has_artifacts)))
        writer.flush()


if __name__ == "__main__":
    with suppress(BucketError):
        main(*sys.argv[1:])
    os._exit(0)
