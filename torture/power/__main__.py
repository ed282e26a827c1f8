"""`python -m torture.power CUTS [SEED]`. It stops at a broken promise, and keeps that folder."""

import os
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from torture.power.disk import mounted_disk, why_no_mounting
from torture.power.ordeal import Ordeal, count_cuts
from torture.verdict import SKIPPED, Broken, print_tally

_CUTS_PER_DISK = 10


def main(cuts, first=0):
    if reason := why_no_mounting():
        print(f"{SKIPPED} no power was cut, since an ext4 image cannot be mounted here: {reason}")
        return 0
    tally = Counter()
    for seed, done in enumerate(range(0, cuts, _CUTS_PER_DISK), first):
        folder = Path(tempfile.mkdtemp(prefix="onward-power-"))
        print(f"seed {seed}, in {folder}", flush=True)
        try:
            with mounted_disk(folder) as disk:
                tally += Ordeal(folder, disk, seed).run(min(_CUTS_PER_DISK, cuts - done))
        except Broken as error:
            print(repr(error))
            return 1
        shutil.rmtree(folder)
    print_tally(tally)
    print(f"{count_cuts(tally):,} power cuts, with no broken promise")
    return 0


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith("ONWARD_")]:
        del os.environ[name]  # one could put the ledger elsewhere
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the disk is unmounted
    sys.exit(main(*map(int, sys.argv[1:])))
