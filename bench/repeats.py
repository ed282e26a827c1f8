"""What becomes of a charge when everything is killed just after it."""

import json
import subprocess
import time

from bench.dbos import DBOS
from bench.tools import HERE, ONWARD, peer, report, scratch
from onward.runners.kill_tree import crashable

CHARGE = "echo charged >> charges; while [ -e hold ]; do sleep 0.02; done"
VERIFY = "test -e charges && echo true || echo false"


def repeats():
    run = [*ONWARD, "run", "bill", "--id", "x"]
    return all(
        [
            _row("DBOS", [peer(DBOS) / "python", HERE / "programs/dbos_charge.py"], None),
            _row("Onward", run, 1),
            _row("Onward, with verify", run, 1, verify=VERIFY),
        ]
    )


def _row(name, argv, expected, **keys):
    flow = {"name": "bill", "recovery": {"autoResumeOnRestart": True}}
    flow["steps"] = [{"id": "charge", "run": "sh charge", **keys}]
    with scratch({"workflows/bill.yaml": json.dumps(flow), "charge": CHARGE, "hold": ""}) as folder:
        with crashable(["sh", "-c", 'exec "$@" >/dev/null 2>&1', "-", *argv], folder) as first:
            while first.poll() is None and not _charges(folder):
                time.sleep(0.02)
        (folder / "hold").unlink()
        code = subprocess.run(argv, cwd=folder, capture_output=True).returncode
        charges = _charges(folder)
    figures = f"charges: {charges}; started again, it exits with {code}"
    return report(f"Killed after a charge: {name}", figures, expected and charges == expected)


def _charges(folder):
    file = folder / "charges"
    return file.read_text().count("charged") if file.exists() else 0
