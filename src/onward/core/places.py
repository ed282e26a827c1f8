"""Finding what a step's `cwd`, `envFile` and `python` name, for its keeper and for `validate`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from onward.core.attempts import NotStarted


def path_from(folder: str, stated: str) -> str:
    return os.path.join(folder, os.path.expanduser(stated))


@contextmanager
def reading(key: str, path: str) -> Iterator[None]:
    """Turns a failure to read that file into NotStarted."""
    try:
        yield
    except FileNotFoundError:
        raise NotStarted(f"{key}: {path} does not exist") from None
    except OSError as error:
        raise NotStarted(f"{key}: {path}: {error.strerror}") from None
    except ValueError as error:
        raise NotStarted(f"{key}: {path}: {error}") from None


def folder_of(project: str, cwd: str) -> str:
    """Returns where a step starts, with no link in the path. Raises NotStarted."""
    with reading("cwd", path := path_from(project, cwd)):
        os.stat(f"{path}/.")  # fails unless it is a folder that may be entered
        return os.path.realpath(path)


def interpreter_of(folder: str, python: str, search_path: str) -> str:
    """Returns the program that `python` means. Raises NotStarted."""
    path = path_from(folder, python)
    if os.path.isdir(path):
        path = f"{path}/bin/python"
        if not os.path.lexists(path):
            raise NotStarted(f"python: {path} does not exist, so that is no virtual environment")
    elif "/" not in python and not os.path.lexists(path):
        path = program_named(python, folder, search_path) or path
    with reading("python", path):
        if os.path.islink(path) and not os.path.exists(path):
            raise ValueError("the Python that it was made from is gone; make it anew")
        os.stat(path)
        if not os.access(path, os.X_OK):
            raise ValueError("it is not a program")
    # Python finds its virtual environment by its own path, so the last link is not followed.
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def environment_of(interpreter: str) -> str | None:
    """Returns the virtual environment that an interpreter is in."""
    home = os.path.dirname(os.path.dirname(interpreter))
    return home if os.path.isfile(f"{home}/pyvenv.cfg") else None


def package_folders(environment: str) -> list[str]:
    with suppress(OSError):
        folders = (f"{environment}/lib/{v}/site-packages" for v in os.listdir(f"{environment}/lib"))
        return sorted(filter(os.path.isdir, folders))
    return []


def program_named(name: str, folder: str, search_path: str) -> str | None:
    """Finds a program as a shell in that folder would."""
    homes = [""] if "/" in name else search_path.split(":")
    paths = (os.path.join(folder, home, name) for home in homes)
    return next((p for p in paths if os.path.isfile(p) and os.access(p, os.X_OK)), None)
