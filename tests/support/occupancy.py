"""Steps that note when they begin and end, so that overlaps are counted outside Onward."""

from itertools import accumulate


def occupying(id, **keys):
    run = "echo 1 >> occupancy; sleep 0.05; ./step; code=$?; echo -1 >> occupancy; exit $code"
    return {"id": id, "run": run, **keys}


def most_at_once(project):
    return max(accumulate(map(int, project.lines("occupancy"))))
