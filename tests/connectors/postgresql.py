"""A real PostgreSQL server on 127.0.0.1, for the tests and the benchmark."""

import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from adbc_driver_manager import Error
from adbc_driver_postgresql import dbapi

USER, PASSWORD = "analyst", "s3cret/p@ss word"
_SEARCH_PATH = (
    os.environ["PATH"],
    *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True),
)


def find_binary_directory():
    """Return the directory of `initdb` and `postgres`, or None."""
    initdb = shutil.which("initdb", path=os.pathsep.join(_SEARCH_PATH))
    return initdb and Path(initdb).resolve().parent


class Server:
    def __init__(self, directory):
        self.directory, self.binary_directory = Path(directory), find_binary_directory()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.process_options = {"cwd": directory}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            account = pwd.getpwnam("nobody")
            os.chown(directory, account.pw_uid, account.pw_gid)
            self.process_options |= {"user": account.pw_uid, "group": account.pw_gid}
        password_file = self.directory / "password"
        password_file.write_text(PASSWORD)
        password_file.chmod(0o644)
        command = [self.binary_directory / "initdb", "--pgdata=data", f"--username={USER}"]
        command += ["--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        subprocess.run(
            [*command, "--no-sync"], check=True, stdout=subprocess.DEVNULL, **self.process_options
        )

    def get_url(self, database="postgres"):
        return f"postgresql://{USER}@127.0.0.1:{self.port}/{database}"

    def connect(self, database="postgres", autocommit=True):
        uri = f"host=127.0.0.1 port={self.port} dbname={database} user={USER} password='{PASSWORD}'"
        return dbapi.connect(uri, autocommit=autocommit)

    def start(self, timeout=60):
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "fsync": "off"}
        settings |= {"unix_socket_directories": "", "timezone": "UTC", "autovacuum": "off"}
        command = [self.binary_directory / "postgres", "-D", "data"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        with open(self.directory / "log", "a") as log:
            self.process = subprocess.Popen(command, stderr=log, **self.process_options)
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and self.process.poll() is None:
            with suppress(Error):
                return self.connect().close()
            time.sleep(0.05)
        raise RuntimeError((self.directory / "log").read_text())

    def kill(self):
        """Send SIGKILL to the server and its backends, as in a crash."""
        postmaster = psutil.Process(self.process.pid)
        postmaster.suspend()  # So that it starts no further child.
        processes = [*postmaster.children(), postmaster]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        while any(map(_is_alive, processes)):
            time.sleep(0.01)

    def stop(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def run_server():
    """Yield a started `Server`, whose files are removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="woodlot-postgresql-") as directory:
        server = Server(directory)
        server.start()
        try:
            yield server
        finally:
            server.stop()
