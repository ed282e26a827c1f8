"""An ext4 file system in an image file, which has only what the kernel has written out."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from harness import until

# The kernel would otherwise go on formatting in the background, and commit every five seconds.
_FORMAT = ["mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0"]
_MOUNT = ["mount", "-t", "ext4", "-o", "loop,commit=300"]
_SIZE = "128M"


class Disk:
    """It owns an image and its mount. Unmounting frees the loop device too."""

    def __init__(self, folder):
        self.path = folder / "disk"
        self._image, self._copy = folder / "disk.img", folder / "copy.img"
        self.path.mkdir()
        _run(*_FORMAT, self._image, _SIZE)

    def mount(self):
        _run(*_MOUNT, self._image, self.path)

    def unmount(self):
        # A killed process may hold its files for a moment longer.
        until(lambda: not os.path.ismount(self.path) or _succeeds("umount", self.path), "umount")

    @contextmanager
    def losing_power(self):
        """Comes back with only what was written out on entry. The block must end its users."""
        until(self._copied, "the disk to be still")
        yield
        self.unmount()
        self._copy.replace(self._image)
        self.mount()

    def _copied(self):
        """A copy that was made during a write could hold a state that the disk never had."""
        _run("cp", "--sparse=always", self._image, self._copy)
        return _succeeds("cmp", self._image, self._copy)


@contextmanager
def mounted_disk(folder):
    disk = Disk(folder)
    try:
        disk.mount()
        yield disk
    finally:
        disk.unmount()


def why_no_mounting():
    """Returns None where this process may mount an image."""
    if not shutil.which(_FORMAT[0]):
        return f"{_FORMAT[0]} is not on the PATH"
    with tempfile.TemporaryDirectory(prefix="onward-power-") as folder:
        disk = Disk(Path(folder))
        try:
            disk.mount()
        except OSError as error:
            return str(error)
        finally:
            disk.unmount()
    return None


def _run(*argv):
    if (done := subprocess.run(argv, capture_output=True, text=True)).returncode:
        raise OSError(" ".join(done.stderr.split()))


def _succeeds(*argv):
    return subprocess.run(argv, capture_output=True).returncode == 0
