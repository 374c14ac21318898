"""PostgreSQL, Temporal's dev server, an API and two workers, on loopback. What they store is deleted at the end."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

from benchmarks.processes import Server, free_port, is_listening, until

_GET = {
    "initdb": "PostgreSQL is missing. Install the package postgresql, with apt, brew or conda (from conda-forge).",
    "temporal": "Temporal's CLI is missing. Run: conda install -c conda-forge temporalio-cli, or brew install temporal",
}


def program(name: str) -> Path:
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))  # Debian keeps these off the PATH
    if not (found := debian[-1] if debian else shutil.which(name)):
        raise SystemExit(_GET[name])
    return Path(found).resolve()


class Database:
    """PostgreSQL alone."""

    def __init__(self) -> None:
        self._postgres = program("initdb").parent
        self.ports, self._password = (free_port(), free_port()), secrets.token_hex(16)
        self.url = f"postgresql://wayline:{self._password}@127.0.0.1:{self.ports[0]}/postgres"
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with self._stack:
            self._data = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
            (self._data / "password").write_text(self._password)
            for path in (self._data, self._data / "password") if os.geteuid() == 0 else ():
                shutil.chown(path, "nobody")
            self._as_postgres(
                "initdb", "-U", "wayline", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "--no-sync"
            )
            self.postgres("start")
            self._stack.callback(self.postgres, "stop")
            self._start_others()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _start_others(self) -> None:
        """What needs the database, and stops before it."""

    def _as_postgres(self, name: str, *args: str) -> None:
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        subprocess.run(
            [self._postgres / name, "-D", "data", *args],
            cwd=self._data,
            user=user,
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def postgres(self, action: str) -> None:
        """`start`, or `stop` as abruptly as a crash."""
        options = f"-h 127.0.0.1 -p {self.ports[0]} -k {self._data}"
        self._as_postgres("pg_ctl", action, "-m", "immediate", "-l", "log", "-o", options)

    def postgres_pid(self) -> int:
        return int((self._data / "data/postmaster.pid").read_text().split()[0])


class Cluster(Database):
    def __init__(self, folder: Path, *graphs: str, **env: str) -> None:
        super().__init__()
        self.folder, self.env = folder, {"SERVED_FOLDER": str(folder), **env}
        self._temporal = program("temporal")
        self.env["WAYLINE_SERVER_DB"] = self.url  # on the command line, the password would show in `ps`
        self.args = [*graphs, "--temporal", f"127.0.0.1:{self.ports[1]}"]

    def _start_others(self) -> None:
        self.start_temporal()

    def start_temporal(self) -> None:
        options = ["--ip", "127.0.0.1", "--port", str(self.ports[1]), "--db-filename", str(self.folder / "temporal.db")]
        options += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=OFF"]  # enough for a kill
        self.temporal = self._spawn("temporal", self._temporal, "server", "start-dev", "--headless", *options)
        until(lambda: is_listening(self.ports[1]))
        ask = [self._temporal, "operator", "namespace", "describe", "-n", "default", "--address", self.args[-1]]
        until(lambda: subprocess.run(ask, capture_output=True).returncode == 0)

    def _spawn(self, name: str, *command: str | Path) -> subprocess.Popen[bytes]:
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(command, cwd=self.folder, env={**os.environ, **self.env}, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)  # callbacks run last first
        return process

    def worker(self, *flags: str) -> subprocess.Popen[bytes]:
        log = self.folder / f"worker-{secrets.token_hex(3)}.log"
        process = self._spawn(log.stem, sys.executable, "-m", "wayline", "worker", *self.args, *flags)
        until(lambda: process.poll() is not None or '"working"' in log.read_text(), 900)
        assert '"working"' in log.read_text(), log.read_text()
        return process

    def api(self, *flags: str, **env: str) -> Server:
        return self._stack.enter_context(Server(self.folder, *self.args, *flags, **self.env, **env))


if __name__ == "__main__":
    graphs = [str(Path(spec).resolve()) for spec in sys.argv[1:]]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory() as name,
        Cluster(Path(name), *graphs) as cluster,
    ):
        print(f"Starting. The logs are in {name}.", flush=True)
        cluster.worker()
        cluster.worker()
        print(f"The API is at {cluster.api().url}. Ctrl-C stops it all.", flush=True)
        signal.pause()
