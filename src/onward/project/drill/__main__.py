"""The engine that a drill kills."""

import json
import sys
from contextlib import suppress

from onward.errors import Refused
from onward.project.drill.consent import Consent
from onward.project.drill.stubs import DrillSetup, drive, opened

setup = DrillSetup(*json.loads(sys.argv[1]))
setup = setup._replace(consent=Consent(*setup.consent))
with opened(setup) as services, suppress(Refused):  # the drill reads a refusal from its file
    drive(services, setup)
