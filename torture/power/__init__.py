"""Power cuts under a real file system, with effects counted in a file outside it."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests/support"))  # as pytest does, for `harness`
