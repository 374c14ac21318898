"""Run the command line in a process of its own, forked from one that has the slow imports behind it."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["wayline.graphs", "wayline.models.endpoint", "jsonschema", "genai_prices.data"])
STREAMS = ("stdin", "stdout", "stderr")


def wayline(*args, typed="", cwd=".", env=None):
    with tempfile.TemporaryDirectory() as folder:
        stdin, stdout, stderr = files = [Path(folder, name) for name in STREAMS]
        stdin.write_text(typed)
        process = PROCESSES.Process(target=_main, args=(args, cwd, {**os.environ, **(env or {})}, files))
        process.start()
        process.join(120)
        process.kill()
        return subprocess.CompletedProcess(args, process.exitcode, stdout.read_text(), stderr.read_text())


def _main(args, cwd, environment, files):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, file in enumerate(files):
        os.dup2(os.open(file, os.O_RDWR | os.O_CREAT), number)
    sys.stdin, sys.argv = os.fdopen(0), ["wayline", *map(str, args)]
    sys.path.insert(0, str(Path.cwd()))  # as `python -m` does
    runpy.run_module("wayline", run_name="__main__")
