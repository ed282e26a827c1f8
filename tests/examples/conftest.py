import shutil
from pathlib import Path

import pytest

# The example's own program, with a place to hold it before its work and another after.
WRAPPER = """\
#!/bin/sh
[ "$1" = look-up ] && exec ./real "$@"
ONWARD_STEP_ID="before/$ONWARD_STEP_ID" ./step > /dev/null
./real "$@" || exit
ONWARD_STEP_ID="after/$ONWARD_STEP_ID" ./step > /dev/null
"""


@pytest.fixture
def copy_example(project):
    def copy(name, program):
        ignored = shutil.ignore_patterns(".onward", "*.txt", "*.db", "carrier-down")
        source = Path(__file__).parents[2] / "examples" / name
        shutil.copytree(source, project.folder, dirs_exist_ok=True, ignore=ignored)
        (project.folder / program).rename(project.folder / "real")
        project.write(program, WRAPPER).chmod(0o755)

    return copy
