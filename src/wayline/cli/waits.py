"""`wayline send` and `wayline waits`."""

import json
from typing import Any

from langgraph.checkpoint.sqlite import SqliteSaver

from wayline.cli.terminal import one_line, printable
from wayline.cli.threads import Threads
from wayline.cli.waiting import command, show_pauses
from wayline.engine.run.inbox import Inbox
from wayline.engine.run.sync_async import run_blocking
from wayline.state.values import suggestion
from wayline.view.waits import Pause


def send(threads: Threads, thread: str, name: str, payload: Any, id: str | None, *, as_json: bool) -> None:
    """Store an event. That takes no lock, so the thread may be running."""
    threads.recipe(thread)
    with SqliteSaver.from_conn_string(str(threads.path)) as saver:
        id = run_blocking(Inbox(saver, thread).send(name, payload, id))
    pauses = [Pause.of(each) for each in threads.interrupts(thread)]
    if show_sent(name, id, pauses, as_json=as_json):
        print(printable(f"Unless a command is waiting for it, go on with: {command('resume', thread, *threads.flag)}"))


def show_sent(name: str, id: str, pauses: list[Pause], *, as_json: bool) -> bool:
    """Say that an event is stored, and warn if no wait asks for it. Return whether to say how the thread goes on."""
    if as_json:
        print(json.dumps({"id": id, "name": name}))
        return False
    print(printable(f"The thread has the event {name!r}, with the id {id}."))
    if name not in (awaited := {each.event for each in pauses if each.event}):
        print(printable(f"Nothing waits for it yet, so it is kept. {suggestion(name, awaited)}".strip()))
    return name in awaited


def show_waiting(threads: Threads, thread: str | None, *, as_json: bool) -> None:
    if thread is not None:
        threads.recipe(thread)
    found = []
    for id in threads.paused() if thread is None else [thread]:
        if interrupts := threads.interrupts(id):
            with threads.watching(id, interrupts) as can_go_on:
                found.append((id, [Pause.of(each) for each in interrupts], can_go_on()))
    if as_json:
        rows = [{"thread": id, "is_due": due, "waits": [each.as_data() for each in own]} for id, own, due in found]
        print(json.dumps(rows))
        return
    for id, pauses, is_due in found:
        print(one_line(id) + (printable(f"  can go on: {command('resume', id, *threads.flag)}") if is_due else ""))
        show_pauses(pauses)
    if not found:
        print("No thread is waiting." if thread is None else "The thread is not waiting.")
