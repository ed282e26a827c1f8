"""The name of a file that a step writes among its artifacts."""

import re

_MAX_NAME_BYTES = 255


def mistake_in_name(name: str, suffixes: tuple[str, ...] = ()) -> str | None:
    is_too_long = len(name.encode(errors="replace")) > _MAX_NAME_BYTES
    if name in ("", ".", "..") or re.search(r"[/\\\0-\x1f]", name) or is_too_long:
        return f"give a name of up to {_MAX_NAME_BYTES} bytes with no folder, not {name!r:.80}"
    if suffixes and not name.lower().endswith(suffixes):
        return f"the name must end in {' or '.join(suffixes)}, for its format"
    return None
