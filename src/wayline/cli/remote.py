"""`wayline threads`: a client of a running server."""

import functools
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import httpx
from langgraph_sdk import get_sync_client
from langgraph_sdk.client import SyncLangGraphClient

from wayline.cli.answers import answer_to, named
from wayline.cli.running import DONE, INTERRUPTED, PAUSED, STOPPED
from wayline.cli.terminal import Printer, one_line, printable
from wayline.cli.waiting import Attendant, command, show_pauses, ways_on
from wayline.cli.waits import show_sent
from wayline.cli.writes import WriteData
from wayline.state.errors import AuthorError, WaylineError
from wayline.state.values import as_text
from wayline.view.waits import Pause

_DECIDED = "Decided. "


class Server:
    def __init__(self, url: str, headers: list[str], usual_url: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise AuthorError(f"--url must begin with http:// or https://, as in http://{url}.")
        if not all(":" in header for header in headers):
            raise AuthorError('Write a header as "Name: value".')
        self.url, self._flag = url, [] if url == usual_url else ["--url", url]
        self._headers = {name.strip(): value.strip() for name, _, value in (each.partition(":") for each in headers)}

    @contextmanager
    def client(self) -> Iterator[SyncLangGraphClient]:
        key = os.environ.get("WAYLINE_API_KEY") or None
        try:
            with get_sync_client(url=self.url, api_key=key, headers=self._headers) as client:
                yield client
        except httpx.HTTPStatusError as error:
            advice = " Set WAYLINE_API_KEY, or give --header." if error.response.status_code == 401 else ""
            raise WaylineError(f"The server said {error.response.status_code}: {_cause(error)}{advice}") from None
        except httpx.TransportError as error:
            raise WaylineError(f"No server answers at {self.url}: {error}. Start one, or give --url.") from None

    def show_threads(self, status: Any, waiting_for: list[str] | None, limit: int, *, as_json: bool) -> None:
        wanted = {"status": status, "waiting_for": waiting_for or None, "limit": limit, "sort_by": "updated_at"}
        with self.client() as client:
            threads: list[Any] = client.http.post("/threads/search", json=wanted)
        if as_json:
            print(json.dumps(threads))
            return
        for thread in threads:
            when = str(thread["updated_at"])[:16].replace("T", " ")
            title = one_line(str(thread["metadata"].get("title") or thread.get("task") or ""), 60)
            facts = [thread["thread_id"], f"{thread['status']:<11}", when, thread["metadata"].get("graph_id")]
            print(printable("  ".join(str(fact) for fact in (*facts, thread.get("owner"), title) if fact)))
            show_pauses(_pauses(thread))
        if not threads:
            print("There are no such threads." if status or waiting_for else "There are no threads.")

    def attend(self, id: str, *, stays: bool) -> int:
        """Ask the thread's questions. With `stays`, also wait through its sleeps and events until its task ends."""
        printer = Printer()
        attendant = Attendant(printer, stays)
        with self.client() as client:
            thread = client.threads.get(id)
            pauses = _pauses(thread) if stays else _asked(thread)
            try:
                while stays or any(each.needs_person for each in pauses):
                    has_moved = _watching(client, id, pauses)
                    if decisions := pauses and attendant.attend(pauses, has_moved):
                        output = _run(client, thread, {"resume": decisions})
                        if not (pauses := [Pause.of(each) for each in output.get("__interrupt__", ())]):
                            return self._ended(id, output, _DECIDED)
                    elif pauses and not has_moved():
                        break
                    elif not (pauses := _pauses(thread := _at_rest(client, id))):
                        return self._ended(id, _last_output(client, id))
            except KeyboardInterrupt:
                printer.question(f"\nInterrupted. The thread is as it was. To follow it: {self._command('wait', id)}")
                return INTERRUPTED
        return self._paused(id, pauses)

    def decide_one(self, id: str, question: str, decision: dict[str, Any]) -> int:
        with self.client() as client:
            found = named(_asked(thread := client.threads.get(id)), question)
            if found.type == "question":
                how = self._command("answer", id, question)
                raise AuthorError(f"{question} is a question, and no approval. Answer it with: {how} ANSWER")
            return self._ended(id, _run(client, thread, {"resume": {found.id: decision}}), _DECIDED)

    def answer(self, id: str, question: str, text: str) -> int:
        with self.client() as client:
            found = named(_asked(thread := client.threads.get(id)), question)
            return self._ended(id, _run(client, thread, {"resume": {found.id: answer_to(found, text)}}), "Answered. ")

    def send(self, id: str, name: str, payload: Any, event_id: str | None, *, as_json: bool) -> None:
        with self.client() as client:
            pauses = _pauses(client.threads.get(id))  # beforehand, since the event ends its wait at once
            event = {"name": name, "payload": payload, "id": event_id}
            sent = client.http.post(f"/threads/{quote(id, safe='')}/events", json=event)
        if show_sent(name, sent["id"], pauses, as_json=as_json):
            print(printable(f"The thread goes on by itself. To follow it: {self._command('wait', id)}"))

    def go_on(self, id: str, command: dict[str, Any] | None = None) -> int:
        with self.client() as client:
            return self._ended(id, _run(client, client.threads.get(id), command))

    def unknown_writes(self, id: str) -> list[WriteData]:
        with self.client() as client:
            return list(client.http.get(_writes_path(id)))

    def resolve(self, id: str, key: str, finding: dict[str, Any]) -> WriteData:
        with self.client() as client:
            return dict(client.http.post(f"{_writes_path(id)}/{quote(key, safe='')}", json=finding))

    def _command(self, name: str, *words: str, last: str | None = None) -> str:
        """Write a command for this server. Headers are left out, since they may hold a secret."""
        return command("threads", name, *words, *self._flag, last=last)

    def _paused(self, id: str, pauses: list[Pause], preface: str = "") -> int:
        print(f"{preface}The thread now waits for:")
        show_pauses(pauses)
        lines = list(
            ways_on(
                pauses,
                send=lambda name: f"{self._command('send', id, last=name)} [JSON]",
                answer=lambda question: f"{self._command('answer', id, question)} ANSWER",
            )
        )
        if not all(each.needs_person for each in pauses):
            lines.append(f"The server goes on by itself. To follow it: {self._command('wait', id)}")
        if any(each.needs_person for each in pauses):
            lines.append(f"To go on: {self._command('decide', id)}")
        Printer().question("\n".join(lines))
        return PAUSED

    def _ended(self, id: str, output: dict[str, Any], preface: str = "") -> int:
        """Show how a run ended, and return the exit code. `preface` comes before an error or a further question."""
        if "__error__" in output:
            raise WaylineError(f"{preface}The run failed. {output['__error__']['message']}")
        if "__interrupt__" in output:
            return self._paused(id, [Pause.of(each) for each in output["__interrupt__"]], preface)
        own = {key: value for key, value in output.items() if key not in ("usage", "trace", "ledger", "messages")}
        print(printable(as_text(output.get("answer", own))))
        if output.get("stop_reason", "done") == "done":
            return DONE
        print(one_line(f"{output['stop_reason'] or 'cancelled'}: {output.get('stop_detail', '')}", 600))
        return STOPPED


def _writes_path(thread: str) -> str:
    return f"/threads/{quote(thread, safe='')}/unknown-writes"


def _cause(error: httpx.HTTPStatusError) -> str:
    try:
        return str(error.response.json()["detail"])
    except (ValueError, LookupError, TypeError):
        return error.response.text[:200]


def _pauses(thread: Any) -> list[Pause]:
    """Return what a thread waits for. A cancelled task's state still has its sleeps, which the server has dropped."""
    if thread["status"] != "interrupted":
        return []
    pending = [Pause.of(each) for task in thread["interrupts"].values() for each in task]
    kept = {wait["id"] for wait in thread.get("waits", ())}
    return [each for each in pending if each.needs_person or each.id in kept]


def _asked(thread: Any) -> list[Pause]:
    if not any(each.needs_person for each in _pauses(thread)):
        doing = " ".join(each.text() for each in _pauses(thread)[:3]) or f"It is {thread['status']}."
        raise AuthorError(f"The thread has no pending question. {doing}")
    return _pauses(thread)


def _watching(client: SyncLangGraphClient, id: str, pauses: list[Pause]) -> Callable[[], bool]:
    """Return a test of whether the thread has left any of these pauses. It asks the server once a second at most."""
    ids, began = {each.id for each in pauses}, time.monotonic()

    @functools.lru_cache(maxsize=1)
    def has_moved(second: int) -> bool:
        return second > 0 and not ids <= {each.id for each in _pauses(client.threads.get(id))}

    return lambda: has_moved(int(time.monotonic() - began))


def _at_rest(client: SyncLangGraphClient, id: str) -> Any:
    """Return the thread once no run is under way on it."""
    while (thread := client.threads.get(id))["status"] == "busy":
        time.sleep(0.5)
    return thread


def _last_output(client: SyncLangGraphClient, id: str) -> dict[str, Any]:
    """Return how the task of a thread that waits for nothing has ended."""
    if not (runs := [run for run in client.runs.list(id, limit=100) if run["status"] != "pending"]):
        raise AuthorError("The thread has had no run, so there is nothing to wait for.")
    if "__interrupt__" in (output := _output(client, id, runs[0]["run_id"])):
        return {"answer": "", "stop_reason": None, "stop_detail": "It no longer waits."}
    return output


def _run(client: SyncLangGraphClient, thread: Any, command: Any) -> dict[str, Any]:
    id, graph = thread["thread_id"], thread["metadata"].get("graph_id")
    if graph is None:
        raise AuthorError("The thread has had no run, so there is nothing to go on with.")
    return _output(client, id, client.runs.create(id, graph, command=command)["run_id"])


def _output(client: SyncLangGraphClient, id: str, run: str) -> dict[str, Any]:
    output = client.runs.join(id, run)
    return output if isinstance(output, dict) else {"answer": output}
