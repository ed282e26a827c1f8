"""The engine that a drill kills."""

import json
import sys

from onward.project.drill.stubs import DrillSetup, drive, opened

stage = DrillSetup(*json.loads(sys.argv[1]))
with opened(stage) as services:
    drive(services, stage)
