"""Telling an attempt's own activity from another with the same id.

A ledger that has gone back in time gives ids out again, while Temporal still has their results.
So each attempt gets a random ticket, which is committed in its keeper's name and sent with it.
"""

import os


def with_new_ticket(keeper: str) -> str:
    return f"{keeper}#{os.urandom(8).hex()}"


def ticket_in(keeper: str) -> str:
    """Returns nothing for an attempt that an earlier release has committed."""
    return keeper.partition("#")[2]
