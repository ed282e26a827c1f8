"""How long the commands that only look take, against the last release."""

import json
import subprocess
import time
from functools import partial

from released import install_release

from bench.tools import ONWARD, alternate, report, scratch

RELEASE = "744f3e6"
_FILES = {
    "workflows/w.yaml": json.dumps({"name": "w", "steps": [{"id": "a", "run": "true"}]}),
    "onward.yaml": "retention: 90d",
}


def looking():
    with scratch() as old, scratch(_FILES) as theirs, scratch(_FILES) as ours:
        sides = [(ours, ONWARD), (theirs, install_release(RELEASE, old))]
        for side in sides:
            _seconds(["run", "w", "--id", "x"], *side)
        met = True
        for words in (["list"], ["show", "x"]):
            now, then = alternate(*(partial(_seconds, words, *side) for side in sides), rounds=15)
            figures = f"{now:.2f} s, {RELEASE} {then:.2f} s: ratio {now / then:.2f}"
            met &= report(f"`onward {words[0]}`", figures, now <= then / 2)
    return met


def _seconds(words, folder, command):
    began = time.perf_counter()
    subprocess.run([*command, *words], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began
