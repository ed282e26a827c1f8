"""An attempt's secrets. The engine knows only their stand-ins; the values are read here."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from onward.core.attempts import Job, Launch
from onward.core.variables import SHORTEST_SECRET, MissingVariable, names_in


def has_secrets(launch: Launch) -> bool:
    job = launch.job
    return bool(launch.secrets or job.is_trusted or (job.is_isolated and job.env))


def shown_as(launch: Launch, env: Mapping[str, str]) -> dict[str, str]:
    """Maps the value of each secret to what is stored in its place."""
    job = launch.job
    named = {*names_in(job.env.values() if job.is_isolated else ())}
    named.update(launch.withheld if job.is_trusted else ())
    variables = {env[n]: f"${{{n}}}" for n in named if len(env.get(n, "")) >= SHORTEST_SECRET}
    return variables | {env[name]: "***" for name in launch.secrets if env.get(name)}


def revealed(launch: Launch, env: Mapping[str, str]) -> Job:
    """Raises MissingVariable if the job names a secret that is not set."""
    from urllib.parse import quote

    from onward.core.masking import map_leaves

    job, values = launch.job, {}
    whole = json.dumps([job.argv, job.arguments, [*job.env.values()]])
    # Anywhere else, $NAME is only text, and may have come from data.
    script = job.argv[2] if job.argv[2:] and [*job.argv[:2]] == ["/bin/sh", "-c"] else ""
    script = job.argv[-1] if job.is_script else script
    homes = "the environment" + ", and has no file in secretsDir" * bool(launch.secrets_dir)
    for name, stand_in in launch.secrets.items():
        is_inserted = stand_in in whole or quote(stand_in) in whole
        if not env.get(name) and (is_inserted or re.search(rf"\${{?{name}\b", script)):
            why = "is empty" if name in env and launch.secrets_dir else f"is not set in {homes}"
            raise MissingVariable(f"the secret {name} {why}")
        values[stand_in] = env.get(name, "")
        values[quote(stand_in)] = quote(os.fsencode(values[stand_in]), safe="")
    pattern = re.compile("|".join(map(re.escape, values)))

    def reveal(leaf: Any) -> Any:
        return pattern.sub(lambda found: values[found[0]], leaf) if isinstance(leaf, str) else leaf

    argv, arguments, own = map_leaves(reveal, [job.argv, job.arguments, job.env])
    return job._replace(argv=argv, arguments=arguments, env=own)
