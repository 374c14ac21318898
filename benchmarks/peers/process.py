"""A contender in a process of its own, and a peer in an environment of its own. They talk in lines of JSON."""

import asyncio
import inspect
import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Self

from benchmarks.peers.contenders import LIBRARIES
from benchmarks.peers.everyday_tasks import EVERYDAY, WRITES
from benchmarks.peers.everyday_tuning import TUNING
from benchmarks.peers.tasks import DOMAINS

PEERS = {
    "create_agent": ["langchain==1.7.1", "langchain-openai==1.8.11"],
    "pydantic_ai": ["pydantic-ai-slim[openai]==2.82.0"],
    "openai_agents": ["openai-agents==0.28.0"],
    "smolagents": ["smolagents[openai]==1.26.0"],
}
TOOLS = {name: tools for name, (tools, _) in [*DOMAINS.items(), *EVERYDAY.items(), *TUNING.items()]}
ENVIRONMENTS = PEERS | {
    "pydantic_ai_code": ["pydantic-ai-slim[openai]==2.81.0", "pydantic-ai-harness[codemode]==0.81.0"]
}
ROOT = Path(__file__).parents[2]


def python_for(library: str) -> Path:
    if library not in ENVIRONMENTS:
        return Path(sys.executable)
    folder = ROOT / ".peers" / library
    stamp, python = folder / "installed", folder / "bin" / "python"
    if not stamp.exists() or stamp.read_text().split() != ENVIRONMENTS[library]:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *ENVIRONMENTS[library]], check=True)
        stamp.write_text(" ".join(ENVIRONMENTS[library]))
    return python


class Contender:
    def __init__(self, library: str, url: str, **settings: Any) -> None:
        self._job = {"library": library, "settings": {"url": url, **settings}}
        env = {key: value for key, value in os.environ.items() if not key.startswith(("LANGSMITH_", "LANGCHAIN_"))}
        self._process: Any = subprocess.Popen(
            [python_for(library), "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT, env=env
        )

    def run(self, task: str, tools: Any, way: str = "sync") -> dict[str, Any]:
        """`tools` is a domain's name, or a list of made-up tools. Building the agent is not timed."""
        self._process.stdin.write(json.dumps({**self._job, "task": task, "tools": tools, "way": way}).encode() + b"\n")
        self._process.stdin.flush()
        return dict(json.loads(self._process.stdout.readline()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()


def made_up(spec: dict[str, Any], calls: list[str]) -> Any:
    """The tool gives its one `result`, or else looks its arguments up in `results`, a list of (arguments, result)."""

    def tool(**arguments: Any) -> Any:
        time.sleep(spec.get("seconds", 0))
        calls.append(spec["name"])
        if "results" not in spec:
            return spec["result"]
        given = {name: value for name, value in arguments.items() if value not in (None, "")}
        return {json.dumps(args, sort_keys=True): result for args, result in spec["results"]}[
            json.dumps(given, sort_keys=True)
        ]

    tool.__name__, tool.__doc__, vars(tool)["schema"] = spec["name"], spec["description"], spec["schema"]
    return tool


def main() -> None:
    replies, sys.stdout = sys.stdout, io.StringIO()  # smolagents prints what it streams
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    built_for, ways, calls = None, dict[str, Any](), list[str]()
    for job in map(json.loads, sys.stdin):
        if built_for != (built_for := job["tools"]):
            tools = TOOLS[built_for] if isinstance(built_for, str) else [made_up(t, calls) for t in built_for]
            ways = LIBRARIES[job["library"]](tools=tools, **job["settings"])
        calls.clear()
        WRITES.clear()
        began, cpu, error = time.perf_counter(), time.process_time(), None
        try:
            answer = ways[job["way"]](job["task"])
            answer = loop.run_until_complete(answer) if inspect.isawaitable(answer) else answer
        except Exception as failure:
            answer, error = "", repr(failure)[:300]
        times = {"seconds": time.perf_counter() - began, "cpu": time.process_time() - cpu}
        did = {"tool_calls": len(calls), "writes": WRITES}
        print(json.dumps({"answer": str(answer), "error": error, **did, **times}), file=replies)
        replies.flush()


if __name__ == "__main__":
    main()
