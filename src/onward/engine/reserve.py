"""Space that is set aside, since a ledger on a full disk can be neither opened nor pruned."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

_RESERVE_BYTES = 1 << 20


def keep_reserve(state_dir: str) -> None:
    reserve = Path(state_dir, "reserve")
    with suppress(OSError):
        if not (reserve.exists() or is_full(state_dir)):
            reserve.write_bytes(bytes(_RESERVE_BYTES))


def use_reserve_if_full(state_dir: str) -> None:
    with suppress(OSError):
        if is_full(state_dir):
            os.unlink(f"{state_dir}/reserve")


def is_full(folder: str) -> bool:
    return os.path.isdir(folder) and shutil.disk_usage(folder).free < 4 * _RESERVE_BYTES
