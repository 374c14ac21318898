"""`wayline writes` and `wayline resolve`, and what they share with the same commands of `wayline threads`."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

from langgraph.checkpoint.sqlite import SqliteSaver

from wayline.cli.terminal import one_line, printable
from wayline.cli.threads import Threads
from wayline.engine.run import unknown_writes
from wayline.engine.run.sync_async import run_blocking
from wayline.state.errors import AuthorError
from wayline.state.values import call_text, plain

WriteData = dict[str, Any]
"""A `Write` as JSON data, which is how a server sends it."""


def list_unknown(thread: str, db: Path) -> list[WriteData]:
    (threads := Threads(db)).recipe(thread)
    with SqliteSaver.from_conn_string(str(threads.path)) as saver:
        return [plain(write) for write in run_blocking(unknown_writes.of_thread(saver, thread))]


def resolve(thread: str, key: str, finding: dict[str, Any], db: Path) -> WriteData:
    (threads := Threads(db)).recipe(thread)
    with threads.claimed(thread), SqliteSaver.from_conn_string(str(threads.path)) as saver:
        write: WriteData = plain(run_blocking(unknown_writes.resolve(saver, thread, key, **finding)))
    return write


def read_finding(happened: bool, text: str | None, data: str | None) -> dict[str, Any]:
    """Return the arguments of `resolve_write`, from the flags `--happened`, `--result` and `--result-json`."""
    if text is not None and data is not None:
        raise AuthorError("Give --result or --result-json, not both.")
    if not happened and (text, data) != (None, None):
        raise AuthorError("A write that did not happen has no result. Leave the result out, or give --happened.")
    try:
        return {"happened": happened, "result": text if data is None else json.loads(data)}
    except ValueError as error:
        raise AuthorError(f"--result-json is not JSON: {error}. For text, use --result.") from None


def show_unknown(writes: list[WriteData], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(writes))
        return
    for write in writes:
        began = datetime.fromtimestamp(write["at"]).astimezone()
        print(f"{printable(write['key'])}  {began:%Y-%m-%d %H:%M:%S %Z}  {_call(write)}")
        if write["result"]:
            print(f"    {one_line(write['result'])}")
    if not writes:
        print("The thread has no unknown write.")


def show_resolved(write: WriteData) -> None:
    found = "took effect" if write["status"] == "done" else "did not take effect, and may run again"
    print(f"Recorded that {_call(write)} {found}.")


def _call(write: WriteData) -> str:
    return one_line(call_text(write["tool"], write["args"]), 2000)
