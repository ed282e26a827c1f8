"""How the pause grows between tries of something that keeps failing."""

_MOST_STEPS = 100  # of growth; a higher power could overflow


def backoff(failures: int, first: float, longest: float, factor: float = 2) -> float:
    """Returns the pause after that many failures in a row, in the unit of `first`."""
    return min(first * factor ** min(failures - 1, _MOST_STEPS), longest)
