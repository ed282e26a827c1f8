"""A real PgBouncer on loopback, before a PostgreSQL server."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import until
from postgres_server import as_nobody, free_port, needs

_SETTINGS = """
[databases]
* = host=127.0.0.1 port={server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users
pool_mode = {mode}
default_pool_size = {size}
server_round_robin = 1
"""


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextmanager
def pgbouncer(postgres, mode="transaction", size=1):
    """Yields a function that gives, for a database's URL, the one through the pool."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        needs("PgBouncer: install pgbouncer")
    with tempfile.TemporaryDirectory() as folder:
        port = free_port()
        settings = _SETTINGS.format(server=postgres.port, port=port, mode=mode, size=size)
        Path(folder, "pool.ini").write_text(settings)
        Path(folder, "users").write_text('"onward" ""\n')
        options = {"stderr": subprocess.DEVNULL, **as_nobody(folder)}
        with subprocess.Popen([program, "pool.ini"], **options) as process:
            try:
                until(lambda: _listens(port), "PgBouncer")
                yield lambda url: url.replace(f":{postgres.port}/", f":{port}/")
            finally:
                process.kill()
