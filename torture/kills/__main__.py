"""`python -m torture.kills COUNT [SEED]`. A folder in which a promise broke is kept."""

import math
import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from torture.kills.ordeal import Ordeal, count_kills
from torture.verdict import Broken, print_tally

_LANES, _KILLS_PER_PROJECT = 3, 50


def outcome_of(seed):
    folder = Path(tempfile.mkdtemp(prefix="onward-torture-"))
    ordeal = Ordeal(folder, seed)
    try:
        ordeal.run(_KILLS_PER_PROJECT)
    except Broken as error:
        print(f"{folder}: {error!r}", flush=True)
        return 1, ordeal.tally
    shutil.rmtree(folder)
    return 0, ordeal.tally


def main(count, first=0):
    tally, failures = Counter(), 0
    with ProcessPoolExecutor(_LANES, get_context("fork")) as pool:
        seeds = range(first, first + math.ceil(count / _KILLS_PER_PROJECT))
        for failed, seen in pool.map(outcome_of, seeds):
            tally, failures = tally + seen, failures + failed
    print_tally(tally)
    print(f"{count_kills(tally):,} kills, with {failures:,} broken promises")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
