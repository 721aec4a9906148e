"""A throwaway PostgreSQL on loopback, for the service's tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

PASSWORD = "s3cret-of-the-tests"


def programs():
    """The folder of PostgreSQL's server programs, or None. Debian keeps them off the path."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Cluster:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self._as = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
        (folder / "password").write_text(PASSWORD)
        if self._as:
            shutil.chown(folder, **self._as)
        self._run(
            "initdb", "-U", "tightrope", "-A", "md5", "--pwfile=password", "-E", "UTF8", "--locale=C", "--no-sync"
        )

    def url(self, port=None):
        return f"postgresql://tightrope:{PASSWORD}@127.0.0.1:{port or self.port}/postgres"

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "-w", "-l", "server.log", "-o", options)

    def stop(self, mode="immediate"):
        """ "immediate" is a crash, which the next start recovers from."""
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    def _run(self, program, *arguments):
        command = [programs() / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self._as)
        assert done.returncode == 0, done.stderr


@contextmanager
def cluster():
    with tempfile.TemporaryDirectory() as folder:
        made = Cluster(Path(folder))
        made.start()
        try:
            yield made
        finally:
            made.stop()
