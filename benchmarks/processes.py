"""Real `wayline` processes on loopback, for the server's tests and benchmarks."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import httpx


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def until(condition: Callable[[], Any], seconds: float = 90) -> Any:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return found


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    def __init__(self, folder: Path, *args: str, **env: str) -> None:
        self.folder, self.port, self.args, self.env = folder, free_port(), args, {"SERVED_FOLDER": str(folder), **env}
        self.url, self.log = f"http://127.0.0.1:{self.port}", folder / f"server-{self.port}.log"

    def start(self) -> Self:
        command = [sys.executable, "-m", "wayline", "serve", "--port", str(self.port), *self.args]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, env={**os.environ, **self.env}, stderr=log)
        until(lambda: self.process.poll() is not None or is_listening(self.port))
        assert self.process.poll() is None, self.log.read_text()
        httpx.get(f"{self.url}/ok", timeout=90).raise_for_status()
        return self

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *_: object) -> None:
        self.kill()
