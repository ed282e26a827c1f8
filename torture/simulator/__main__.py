"""`python -m torture.simulator FIRST COUNT` plays those seeds; one seed alone prints its trace."""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from torture.simulator.history import History, outcome_of
from torture.simulator.world import HISTORIES_PER_PROJECT
from torture.verdict import print_tally


def main(first, count=None):
    if count is None:
        history = History(first)
        try:
            history.play()
        finally:
            print(*history.trace, sep="\n")
        return 0
    tally, failures = Counter(), 0
    with ProcessPoolExecutor() as pool:
        seeds = range(first, first + count)
        for seed, error, seen in pool.map(outcome_of, seeds, chunksize=HISTORIES_PER_PROJECT):
            tally += seen
            if error:
                failures += 1
                print(f"seed {seed}: {error}", flush=True)
    print_tally(tally)
    print(f"{count:,} histories, of which {failures:,} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
