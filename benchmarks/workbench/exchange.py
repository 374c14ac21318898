"""The files through which an outside model, the player, is shown requests and gives its replies."""

import itertools
import json
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from benchmarks.peers.wire import Json

_SHORTEST_SHARED = 200
_GUIDE = """\
# {count} requests need a reply

You are the language model behind an API. Answer each request below as you would if it were the only one that you had
seen. Text that several requests have in common is printed once, under "Shared text". Read `<<shared N>>` as that text.

Append your replies to {replies}. Each is a line with `===` and the request's id, then the reply, exactly as you
would send it:

=== 98.1
The whole text of the reply,
on as many lines as it takes.
=== 99.3
CALL tool_name {{"parameter": "value"}}
CALL other_tool {{}}

A `CALL` line is a native tool call: the function's name, then its arguments as JSON on the same line. It is only for a
request that has a `[tools]` part. If a request has a `[response_format]` part, reply with JSON that fits it.
A reply is final: a second one with the same id is ignored.
"""


def read_replies(folder: Path) -> dict[str, str]:
    path = folder / "replies.txt"
    parts = re.split(r"^=== *(\d+\.\d+) *$", path.read_text() if path.exists() else "", flags=re.MULTILINE)
    replies: dict[str, str] = {}
    for id, text in zip(parts[1::2], parts[2::2], strict=True):
        replies.setdefault(id, text.strip())
    return replies


def as_message(id: str, reply: str) -> Json:
    """A reply as an endpoint would send it. Arguments that are not JSON are passed on, for Wayline to deal with."""
    call = re.compile(r"^CALL +(\S+) *(.*)$", re.MULTILINE)
    message: Json = {"role": "assistant", "content": call.sub("", reply).strip()}
    for number, (name, arguments) in enumerate(call.findall(reply)):
        function = {"name": name, "arguments": arguments or "{}"}
        made = {"id": f"call_{id.replace('.', '_')}_{number}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(made)
    return message


def write_pending(folder: Path, requests: dict[str, Json]) -> None:
    shared, own = _factor({id: _as_text(body) for id, body in requests.items()})
    parts = [_GUIDE.format(count=len(requests), replies=(folder / "replies.txt").resolve()), "# Shared text"]
    parts += [f"######## shared {number}\n{text}" for number, text in enumerate(shared, 1)]
    parts += ["# Requests", *(f"######## request {id}\n{text}" for id, text in own.items())]
    (folder / "pending.md").write_text("\n\n".join(parts) + "\n" if requests else "No request needs a reply.\n")


def _as_text(body: Json) -> str:
    lines = []
    if body.get("tools"):
        lines += ["[tools]", *(_json(tool["function"]) for tool in body["tools"])]
    for setting in ("tool_choice", "response_format", "stop"):
        if body.get(setting):
            lines += [f"[{setting}]", _json(body[setting])]
    for message in body["messages"]:
        lines.append(f"[result of {message['tool_call_id']}]" if message["role"] == "tool" else f"[{message['role']}]")
        content = message.get("content") or []
        lines += [content] if isinstance(content, str) else [block.get("text") or _json(block) for block in content]
        for call in message.get("tool_calls") or []:
            lines.append(f"({call['id']}) CALL {call['function']['name']} {call['function']['arguments']}")
    return "\n".join(lines)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _factor(texts: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """Take out the long stretches that occur more than once. A stretch is lines that the same requests have."""
    owners = defaultdict[str, set[str]](set)
    lines = {id: re.findall(r"[^\n]+\n*|\n+", text + "\n") for id, text in texts.items()}
    for id, its_lines in lines.items():
        for line in its_lines:
            owners[line].add(id)
    stretches = {
        id: ["".join(group) for _, group in itertools.groupby(its_lines, owners.get)] for id, its_lines in lines.items()
    }
    counts = Counter(itertools.chain(*stretches.values()))
    shared = [text for text, count in counts.items() if count > 1 and len(text) >= _SHORTEST_SHARED]
    marks = {text: f"<<shared {number}>>\n" for number, text in enumerate(shared, 1)}
    return shared, {id: "".join(marks.get(text, text) for text in parts).rstrip() for id, parts in stretches.items()}
