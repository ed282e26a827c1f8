"""What the pictures share: a shape for each status, and scales and times as people read them."""

GLYPHS = {
    "completed": "m-4 0l3 3 5-6",
    "failed": "m-3-3l6 6m0-6l-6 6",
    "interrupted": "m0-4v4.5m0 3.4v.1",
    "cancelled": "m-4 0h8",
    "running": "m-2-3.5v7l5.5-3.5z",
    "awaiting_approval": "m-2.5-2.5c0-3 5-3 5 0 0 2-2.5 1.5-2.5 3.5m0 3v.1",
    "queued": "m-3 0a3 3 0 1 0 6 0 3 3 0 1 0-6 0",
}
"""By tone, a path that is drawn around the point at which the pen stands."""


def percent(share: float) -> str:
    """Pictures use percentages, so they fit any width while their text keeps its size."""
    return f"{100 * share:.2f}%"


def ago(seconds: float) -> str:
    """Words an age coarsely, so that a page changes little from one update to the next."""
    for unit, length in ("d", 86400), ("h", 3600), ("m", 60):
        if seconds >= length:
            return f"{int(seconds // length)}{unit} ago"
    return "just now"
