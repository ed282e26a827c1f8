"""Starting a process in a session of its own. This imports little, so that it can come first."""

import os

_signal = __import__("_signal")  # `signal`, which wraps it, takes 8 ms to import
_IGNORED_BY_PYTHON = (_signal.SIGPIPE, _signal.SIGXFSZ)
_CHANNEL = 3


def start_session(
    program: str,
    argv: list[str],
    env: dict[bytes, bytes],
    streams: tuple[int, int, int],
    channel: int | None = None,
) -> int:
    """Returns the process's id, for the caller to wait for. Raises OSError or ValueError.

    The process also gets the descriptor `channel`, and that one's number as its last argument.
    """
    passed = streams if channel is None else (*streams, channel)
    copies = [(os.POSIX_SPAWN_DUP2, ours, its) for its, ours in enumerate(passed)]
    words = argv if channel is None else [*argv, str(_CHANNEL)]
    try:
        return os.posix_spawn(
            program, words, env, file_actions=copies, setsid=True, setsigdef=_IGNORED_BY_PYTHON
        )
    except NotImplementedError:  # a Python that was built for an old C library, as conda's is
        import subprocess

    kept = [] if channel is None else [channel]
    process = subprocess.Popen(
        [*argv, *map(str, kept)],
        executable=program,
        env=env,
        stdin=streams[0],
        stdout=streams[1],
        stderr=streams[2],
        pass_fds=kept,
        start_new_session=True,
    )
    process.returncode = 0  # or `subprocess` would wait for it, and take its exit code away
    return process.pid
