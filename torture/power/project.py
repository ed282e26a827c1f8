"""The workflow that loses power, and what its steps say that they did."""

from typing import NamedTuple

from harness import approval, resuming

from torture.kills.project import CHECK, FUNCTION, POLICIES

_LINES = 20_000
STEP = f"""\
set -e
note() {{ echo "$ONWARD_EXECUTION_ID $ONWARD_STEP_ID $*" >> log; }}
note start v$$
for folder in $READS; do
  [ "$(wc -l < "$folder/deep/data")" = {_LINES} ] && note read whole || note read torn
done
echo "said v$$" >&2
mkdir -p "$ONWARD_ARTIFACTS/deep"
yes v$$ | head -n {_LINES} > "$ONWARD_ARTIFACTS/deep/data"
note effect v$$ "$ONWARD_IDEMPOTENCY_KEY"
sleep 0.0$(($$ % 6))
if [ -e hold ]; then note held v$$; fi
while [ -e hold ]; do sleep 0.01; done
note end v$$
echo v$$
"""
_SHELL, _PYTHON = {"run": ["sh", "step"]}, {"type": "python", "call": "steps:work"}
_MARKED, _CHECKED = {"idempotent": True}, {"verify": ["sh", "check"]}
_LOOP = {"forEach": {"items": [0, 1, 2], "concurrency": 2}}
_READS_EXPORT = {"env": {"READS": "{{ steps.export.artifacts }}"}}
_READS_PAGES = {"env": {"READS": "{{ steps.pages.artifacts }}/*"}}
_STEPS = [
    {"id": "export", **_SHELL, **_MARKED},
    {"id": "charge", **_SHELL, **_LOOP, **_READS_EXPORT},
    {"id": "pages", **_PYTHON, **_MARKED, **_LOOP},
    {"id": "upload", **_SHELL, **_CHECKED, **_READS_PAGES},
    approval("gate"),
    {"id": "send", **_PYTHON, **_READS_EXPORT},
    {"id": "report", **_SHELL, **_MARKED, **_READS_PAGES},
]
ORDER = [step["id"] for step in _STEPS]
MARKED = [step["id"] for step in _STEPS if "idempotent" in step]
CHECKED = [step["id"] for step in _STEPS if "verify" in step]


class Note(NamedTuple):
    step: str
    kind: str
    value: str


def write(scratch, state):
    files = {"step": STEP, "check": CHECK, "steps.py": FUNCTION, "log": ""}
    for name, text in (files | {"onward.yaml": f"stateDir: {state}"}).items():
        scratch.write(name, text)
    for name, policy in POLICIES.items():
        scratch.workflow(*_STEPS, name=name, recovery=resuming(policy, maxAutoResumeAttempts=20))


def notes_of(scratch, id):
    lines = map(str.split, scratch.lines("log"))
    return [Note(*words[1:4]) for words in lines if len(words) > 3 and words[0] == id]


def artifact_of(value):
    return f"{value}\n".encode() * _LINES


def written_as(path):
    """The id that a step or a loop's item has in the workflow."""
    return path.partition("[")[0]
