"""Replay providers' recorded replies over loopback, through each API's real client and an agent's ReAct turn."""

import json
import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import StructuredTool
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.common import THREAD, options, read, table
from benchmarks.recordings import Json, Recorded, recorded, sent_back
from wayline import build_agent, chat_model
from wayline.errors import ProviderError

APIS = {"chat": "Chat completions", "anthropic": "Anthropic", "gemini": "Gemini", "responses": "Responses"}
CHECKS = ["text", "calls", "ending", "tokens", "sent back"]
ENDED = "The recording ends here."


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Replayer"

    def log_message(self, *args: object) -> None:
        pass

    def do_POST(self) -> None:
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        row = self.server.row
        if len(self.server.requests) > 1 and not self.server.repeats:
            row = {"status": 403, "reply": {"error": {"code": 403, "message": ENDED}}}
        body = (row["stream"] if "stream" in row else json.dumps(row["reply"])).encode()
        self.send_response(row["status"])
        is_stream = "stream" in row and row["status"] == 200
        self.send_header("content-type", "text/event-stream" if is_stream else "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Replayer(ThreadingHTTPServer):
    """Gives a good reply once, and then stops the run to see what came back. Any other reply is given every time."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.row: Json = {}
        self.repeats = False
        self.requests: list[Json] = []
        self._models: dict[tuple[str, str, bool], BaseChatModel] = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """Clients hang up on errors."""

    def model(self, row: Json) -> BaseChatModel:
        name = row["request"].get("model") or row.get("reply", {}).get("modelVersion") or "gemini-3-flash-preview"
        key = row["api"], name, "stream" in row
        if key not in self._models or self.repeats:  # what a model learns from an error must not reach other rows
            made = client(row["api"], name, f"http://127.0.0.1:{self.server_port}")
            if self.repeats:
                return made
            self._models[key] = made
        return self._models[key]

    def disagreements(self, row: Json) -> dict[str, str]:
        """By check, how Wayline differs from the recording."""
        wanted, made, saver = recorded(row), list[tuple[str, Json]](), InMemorySaver()
        self.row, self.repeats, self.requests = row, wanted.ending != "good", []
        tools = [_tool(name, made) for name in dict(wanted.calls)]
        agent = build_agent(self.model(row), tools, strategy="react", checkpointer=saver)
        modes = ["values", "messages"] if "stream" in row else ["values"]
        try:
            list(agent.stream({"task": "Go."}, {**THREAD, "max_concurrency": 1}, stream_mode=modes))
        except Exception as error:
            if wanted.ending == "error" and isinstance(error, ProviderError) and _flat(wanted.words) in str(error):
                return {}
            if ENDED not in str(error) or not wanted.calls:
                return {"ending": f"raises {type(error).__name__}: {_flat(str(error))[:160]}"}
        found = dict(_compare(wanted, agent.get_state(THREAD).values, made))
        if wanted.ending == "good":
            with suppress(Exception):  # from the checkpoint: the run resumes, or a second turn begins
                agent.invoke(None if wanted.calls else {"task": "Go on."}, THREAD)
            if len(self.requests) != (3 if wanted.calls else 2):
                found["sent back"] = f"{len(self.requests)} requests were made"
            for request in self.requests[1:]:
                if lost := _lost(wanted.goes_back, sent_back(row["api"], request)):
                    found["sent back"] = lost
        return found


def client(api: str, name: str, url: str) -> BaseChatModel:
    given: Json = {"model": name, "base_url": url, "api_key": "unused", "max_retries": 0}
    if api == "anthropic":
        return ChatAnthropic(**given, max_tokens=4096)
    if api == "gemini":
        return ChatGoogleGenerativeAI(**given, vertexai=False)
    return ChatOpenAI(**given, use_responses_api=True) if api == "responses" else chat_model(**given)


def _tool(name: str, made: list[tuple[str, Json]]) -> StructuredTool:
    def run(**args: Any) -> str:
        made.append((name, args))
        return "ok"

    schema = {"type": "object", "properties": {}, "additionalProperties": True}
    return StructuredTool(name=name, description=name, args_schema=schema, func=run)


def _flat(text: str) -> str:
    return " ".join(text.split()).rstrip(".")


def _compare(wanted: Recorded, state: Json, made: list[tuple[str, Json]]) -> Iterator[tuple[str, str]]:
    reason, detail = state.get("stop_reason"), state.get("stop_detail", "")
    ending = "good" if reason in (None, "done") else "refused" if "refused" in detail else "cut"
    if ending != wanted.ending or (ending == "refused" and wanted.words not in detail):
        yield "ending", f"{wanted.ending} is taken for {ending}: {detail}"
    if made != (wanted.calls if wanted.ending == "good" else []):
        yield "calls", f"ran {made}, not {wanted.calls}"[:200]
    if wanted.ending == "good":
        stored = next((message.text for message in state["messages"] if message.type == "ai"), "")
        for text in [stored] if wanted.calls else [stored, state.get("answer", "")]:
            if text.strip() != wanted.text.strip():
                yield "text", f"{text[:60]!r} is not {wanted.text[:60]!r}"
    usage = next(record.usage for record in state["trace"] if record.kind == "model")
    tokens = None if usage.estimated else (usage.input_tokens, usage.output_tokens, usage.cached_tokens)
    if tokens != wanted.tokens:
        yield "tokens", f"(input, output, cached) are {tokens}, not {wanted.tokens}"


def _lost(wanted: list[Json], sent: list[Json]) -> str:
    """The first item that is not among those sent, unchanged and in order."""
    for item in wanted:
        differences = [list(_differences(item, other)) for other in sent]
        if [] in differences:
            sent = sent[differences.index([]) + 1 :]
            continue
        kind = item.get("type") or item.get("role") or "+".join(sorted(item))
        alike = [found for found, other in zip(differences, sent, strict=True) if other.get("type") == item.get("type")]
        return f"{kind} loses {', '.join(min(alike, key=len)[:4])}" if alike else f"{kind} is missing or out of order"
    return ""


def _differences(wanted: Any, sent: Any, path: str = "") -> Iterator[str]:
    """A field that is null or an empty list says nothing, and may be left out."""
    if isinstance(wanted, dict) and isinstance(sent, dict):
        for key, value in wanted.items():
            if value not in (None, []) or sent.get(key):
                yield from _differences(value, sent.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(wanted, list) and isinstance(sent, list) and len(wanted) == len(sent):
        for one, other in zip(wanted, sent, strict=True):
            yield from _differences(one, other, path)
    elif wanted != sent:
        yield path


def main() -> None:
    given = options(__doc__, data=Path("../shared/data"), api="")
    warnings.simplefilter("ignore")
    rows = [row for row in read(given.data, "provider_replies") if given.api in ("", row["api"])]
    with Replayer() as replayer:
        results = [(row, replayer.disagreements(row)) for row in rows]
    lines = []
    for api, title in APIS.items():
        own = [found for row, found in results if row["api"] == api]
        lines.append([title, len(own), own.count({}), *(sum(check in found for found in own) for check in CHECKS)])
    table(["API", "Rows", "Agree in all", *(f"Differ: {check}" for check in CHECKS)], lines)
    print()
    differing = [
        [row["api"], row["conversation"], row["turn"], check, why]
        for row, found in results
        for check, why in found.items()
    ]
    table(["API", "Conversation", "Turn", "Check", "Why"], differing)


if __name__ == "__main__":
    main()
