import os
import platform
import sys

from bench import (
    assets,
    bounds,
    capacity,
    dbt,
    downloads,
    flows,
    loads,
    looking,
    loops,
    overload,
    repeats,
    reports,
    restarts,
    server,
    workflows,
)

ROWS = {
    "floors": workflows.floors,
    "chains": workflows.chains,
    "flows": flows.flows,
    "crowds": workflows.crowds,
    "starts": workflows.starts,
    "looking": looking.looking,
    "restarts": restarts.restarts,
    "growth": workflows.growth,
    "logs": workflows.logs,
    "repeats": repeats.repeats,
    "loops": loops.loops,
    "reports": reports.reports,
    "loads": loads.loads,
    "downloads": downloads.downloads,
    "assets": assets.assets,
    "dbt": dbt.dbt,
    "server": server.server,
    "queueing": overload.queueing,
    "overload": overload.overload,
    "bounds": bounds.bounds,
    "capacity": capacity.capacity,
}

machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
print(f"{machine}, Python {platform.python_version()}")
met = [ROWS[name]() for name in sys.argv[1:] or ROWS]
sys.exit(0 if all(met) else 1)
