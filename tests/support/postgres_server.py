"""A real PostgreSQL server, on loopback."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager

import psycopg

PASSWORD = "hunter2hunter2"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def needs(what):
    import pytest

    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def as_nobody(folder):
    """The options of a server's process, since it refuses to run as root."""
    user = "nobody" if os.geteuid() == 0 else None
    if user:
        shutil.chown(folder, user)
    return {"user": user, "cwd": folder, "env": {}, "stdout": subprocess.DEVNULL}


def _programs():
    debians = glob.glob("/usr/lib/postgresql/*/bin/initdb")
    if initdb := shutil.which("initdb") or max(debians, default=""):
        return os.path.dirname(initdb)
    return needs("PostgreSQL: install postgresql")


class Server:
    """The user `onward` needs no password, and `guarded` needs PASSWORD."""

    def __init__(self, folder, language=None):
        self._programs, self._folder, self.port = _programs(), folder, free_port()
        self.url = f"postgresql://onward@127.0.0.1:{self.port}/postgres"
        self._quietly = as_nobody(folder)
        options = ["-D", "data", "-U", "onward", "-N", "-E", "UTF8", "-A", "trust"]
        if language:  # whose locale is built here, so that the machine need not have it
            if not os.path.exists(f"/usr/share/i18n/locales/{language}"):
                needs(f"the locale {language}: install locales")
            build = ["localedef", "-i", language, "-f", "UTF-8", f"{folder}/{language}.UTF-8"]
            subprocess.run(build, check=True)
            self._quietly["env"] = {"LOCPATH": folder}
            options.append(f"--locale={language}.UTF-8")
        subprocess.run([f"{self._programs}/initdb", *options], check=True, **self._quietly)
        with open(f"{folder}/data/pg_hba.conf", "w") as rules:
            rules.write("host all onward 127.0.0.1/32 trust\n")
            rules.write("host all all 127.0.0.1/32 scram-sha-256\n")
        self.start()
        self.run(f"CREATE USER guarded PASSWORD '{PASSWORD}'")

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", self._folder]
        self._process = subprocess.Popen(
            [f"{self._programs}/postgres", *options], stderr=subprocess.DEVNULL, **self._quietly
        )
        while self._process.poll() is None:
            try:
                return self.run("SELECT 1")
            except psycopg.OperationalError:
                time.sleep(0.02)
        raise AssertionError("PostgreSQL did not start")

    def stop(self):
        """As in a crash: with no checkpoint, and no word to its clients."""
        if self._process.poll() is None:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def run(self, sql):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(sql)

    def new_database(self, options=""):
        name = f"d{uuid.uuid4().hex}"
        self.run(f"CREATE DATABASE {name} {options}")
        return self.url.removesuffix("postgres") + name


@contextmanager
def postgres_server(language=None):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder, language)
        try:
            yield server
        finally:
            server.stop()
