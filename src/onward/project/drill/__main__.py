"""The engine that a drill kills."""

import json
import sys

from onward.project.drill.stubs import DrillSetup, drive, opened

with opened(DrillSetup(*json.loads(sys.argv[1]))) as services:
    drive(services)
