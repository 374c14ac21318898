"""`wayline threads`: a client of a running server."""

import json
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import httpx
from langgraph.types import Interrupt
from langgraph_sdk import get_sync_client
from langgraph_sdk.client import SyncLangGraphClient

from wayline.cli.running import DONE, PAUSED, STOPPED
from wayline.cli.terminal import Printer, ask_person, one_line, printable
from wayline.cli.writes import WriteData
from wayline.state.errors import AuthorError, WaylineError
from wayline.state.values import as_text
from wayline.view.listing import question_text

_SHORTEST_ID = 8
_DECIDED = "Decided. "


class Server:
    def __init__(self, url: str, headers: list[str]) -> None:
        if not url.startswith(("http://", "https://")):
            raise AuthorError(f"--url must begin with http:// or https://, as in http://{url}.")
        if not all(":" in header for header in headers):
            raise AuthorError('Write a header as "Name: value".')
        self.url = url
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

    def show_threads(self, status: Any, limit: int, *, as_json: bool) -> None:
        with self.client() as client:
            threads: list[Any] = client.threads.search(status=status, limit=limit, sort_by="updated_at")
        if as_json:
            print(json.dumps(threads))
            return
        for thread in threads:
            when = str(thread["updated_at"])[:16].replace("T", " ")
            title = one_line(str(thread["metadata"].get("title") or thread.get("task") or ""), 60)
            facts = [thread["thread_id"], f"{thread['status']:<11}", when, thread["metadata"].get("graph_id")]
            print(printable("  ".join(str(fact) for fact in (*facts, thread.get("owner"), title) if fact)))
            for question in _questions(thread):
                _show(question)
        if not threads:
            print("There are no such threads." if status else "There are no threads.")

    def ask_and_decide(self, id: str) -> int:
        with self.client() as client:
            thread, printer = client.threads.get(id), Printer()
            questions = _waiting(thread)
            while decisions := ask_person(questions, printer):
                output = _run(client, thread, {"resume": decisions})
                if not (questions := [_interrupt(each) for each in output.get("__interrupt__", ())]):
                    return _ended(output, _DECIDED)
        printer.question(f"Still waiting. To go on: {shlex.join(['wayline', 'threads', 'decide', id])}")
        return PAUSED

    def decide_one(self, id: str, question: str, decision: dict[str, Any]) -> int:
        with self.client() as client:
            thread = client.threads.get(id)
            ids = [each.id for each in _waiting(thread)]
            found = [each for each in ids if each.startswith(question)]
            if len(question) < _SHORTEST_ID or len(found) != 1:
                raise AuthorError(f"The thread has no pending question {question!r}. It has: {', '.join(ids)}.")
            return _ended(_run(client, thread, {"resume": {found[0]: decision}}), _DECIDED)

    def go_on(self, id: str, command: dict[str, Any] | None = None) -> int:
        with self.client() as client:
            return _ended(_run(client, client.threads.get(id), command))

    def unknown_writes(self, id: str) -> list[WriteData]:
        with self.client() as client:
            return list(client.http.get(_writes_path(id)))

    def resolve(self, id: str, key: str, finding: dict[str, Any]) -> WriteData:
        with self.client() as client:
            return dict(client.http.post(f"{_writes_path(id)}/{quote(key, safe='')}", json=finding))


def _writes_path(thread: str) -> str:
    return f"/threads/{quote(thread, safe='')}/unknown-writes"


def _cause(error: httpx.HTTPStatusError) -> str:
    try:
        return str(error.response.json()["detail"])
    except (ValueError, LookupError, TypeError):
        return error.response.text[:200]


def _questions(thread: Any) -> list[Interrupt]:
    pending = [each for task in thread["interrupts"].values() for each in task]
    return [_interrupt(each) for each in pending] if thread["status"] == "interrupted" else []


def _interrupt(data: dict[str, Any]) -> Interrupt:
    return Interrupt(value=data["value"], id=data["id"], response_schema=data.get("response_schema"))


def _show(question: Interrupt) -> None:
    text = question_text(question.value)
    print(f"    {printable(question.id[:_SHORTEST_ID])}  " + printable(text).replace("\n", "\n" + " " * 14))


def _waiting(thread: Any) -> list[Interrupt]:
    if not (questions := _questions(thread)):
        raise AuthorError(f"The thread has no pending question. It is {thread['status']}.")
    return questions


def _run(client: SyncLangGraphClient, thread: Any, command: Any) -> dict[str, Any]:
    id, graph = thread["thread_id"], thread["metadata"].get("graph_id")
    if graph is None:
        raise AuthorError("The thread has had no run, so there is nothing to go on with.")
    run = client.runs.create(id, graph, command=command)
    output = client.runs.join(id, run["run_id"])
    return output if isinstance(output, dict) else {"answer": output}


def _ended(output: dict[str, Any], preface: str = "") -> int:
    """Show how a run ended, and return the exit code. `preface` comes before an error or a further question."""
    if "__error__" in output:
        raise WaylineError(f"{preface}The run failed. {output['__error__']['message']}")
    if "__interrupt__" in output:
        print(f"{preface}The thread now waits for:")
        for each in output["__interrupt__"]:
            _show(_interrupt(each))
        return PAUSED
    own = {key: value for key, value in output.items() if key not in ("usage", "trace", "ledger", "messages")}
    print(printable(as_text(output.get("answer", own))))
    if output.get("stop_reason", "done") == "done":
        return DONE
    print(one_line(f"{output['stop_reason'] or 'cancelled'}: {output.get('stop_detail', '')}", 600))
    return STOPPED
