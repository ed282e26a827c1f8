"""`python -m torture.hosts EXECUTIONS [SEED]`. The folder is kept if a promise breaks."""

import random
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.postgres_server import postgres_server
from torture.hosts.ordeal import LEASE_SECONDS, Ordeal
from torture.verdict import print_tally


def main(executions, seed=None):
    seed = random.randrange(10**6) if seed is None else seed
    folder = Path(tempfile.mkdtemp(prefix="onward-hosts-"))
    print(f"seed {seed}, in {folder}", flush=True)
    with postgres_server() as postgres:
        ordeal = Ordeal(folder, postgres, seed)
        ordeal.run(executions)
    shutil.rmtree(folder)
    print_tally(ordeal.tally)
    slowest = max(ordeal.takeovers, default=0)
    print(f"{executions:,} executions; slowest takeover {slowest:.1f} s, lease {LEASE_SECONDS} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
