"""The script that an interpreter starts with. It loads Onward, and nothing that lies beside it."""

import os
import sys


def _load_onward() -> None:
    from importlib.machinery import PathFinder

    home = os.path.realpath(__file__).rsplit("/", 4)[0]
    spec = PathFinder.find_spec("onward", [home])
    assert spec and spec.loader
    package = sys.modules["onward"] = type(sys)("onward")
    vars(package).update(__spec__=spec, __file__=spec.origin, __path__=[f"{home}/onward"])
    spec.loader.exec_module(package)


if __name__ == "__main__":
    # PYTHONPATH may name the project, and links in it may be moved to another release.
    _paths = [os.path.realpath(path) for path in sys.path]
    _links = {path: real for path, real in zip(sys.path, _paths, strict=True) if path != real}
    sys.path[:] = [path for path in sys.path if path.startswith(os.path.dirname(os.__file__))]
    _load_onward()
    from onward.runners.interpreter.calls import serve

    sys.path[:] = _paths
    serve(int(sys.argv.pop()), sys.argv.pop(), _links)
