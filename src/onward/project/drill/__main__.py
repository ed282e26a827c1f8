"""The engine that a drill kills."""

import json
import sys
from contextlib import suppress

from onward.errors import Refused
from onward.project.drill.consent import Consent
from onward.project.drill.stubs import DrillSetup, drive, opened

stage = DrillSetup(*json.loads(sys.argv[1]))
stage = stage._replace(consent=Consent(*stage.consent))
with opened(stage) as services, suppress(Refused):  # the drill reads a refusal from its file
    drive(services, stage)
