"""Saying that a promise broke, and how much was tried."""

SKIPPED = "Skipped:"  # how a check starts its output where it cannot run


class Broken(AssertionError):
    """Its message starts with the promise's number, if it has one."""


def hold(is_kept, promise):
    if not is_kept:
        raise Broken(promise)


def print_tally(tally):
    for name, count in sorted(tally.items()):
        print(f"{count:>10,}  {name}")
