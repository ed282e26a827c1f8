"""Prints the seconds that a flow of that many calls takes, and then those of resuming it."""

import sys
import time

import onward


@onward.step
def nothing():
    pass


@onward.flow
def chain(calls, then_asks):
    for _ in range(calls):
        nothing()
    if then_asks:
        onward.approval("Go on?")


def timed(action, *arguments):
    began = time.perf_counter()
    execution = action(*arguments)
    print(time.perf_counter() - began)
    return execution


if __name__ == "__main__":
    project, calls = onward.Project(), int(sys.argv[1])
    asking = project.run(chain, {"calls": calls, "then_asks": True})
    assert timed(project.run, chain, {"calls": calls, "then_asks": False}).status == "COMPLETED"
    assert timed(project.approve, asking.id).status == "COMPLETED"
