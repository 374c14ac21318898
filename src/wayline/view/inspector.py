"""The inspector: a still report, with the data and the script that make it interactive. It calls nobody."""

import base64
import functools
import hashlib
import html
import json
from collections.abc import Iterable, Mapping
from importlib import resources
from typing import Any

from wayline.graphs.reruns import can_start_at
from wayline.state import trace
from wayline.state.requests import KeptRequest, Requests
from wayline.state.values import call_text, clip
from wayline.view import report
from wayline.view.canvas import COLOURS, escape
from wayline.view.rows import Row, message_text, value_text, walk
from wayline.view.run import RunView
from wayline.view.timeline import critical_path, running_time

_ROOM, _LEAST_ROOM, _MOST_ROOM = 12_000_000, 2_000, 200_000
"""Characters that a page's texts share, and the bounds for each. The trace has them whole."""


@functools.cache
def asset(package: str, name: str) -> str:
    return resources.files(package).joinpath("assets", name).read_text(encoding="utf-8")


def styles() -> str:
    """Return the inspector's CSS, under which the pictures' colours follow the page's switch too."""
    variables = "".join(f"--{name}:light-dark({light},{dark});" for name, (light, dark) in COLOURS.items())
    paints = "".join(f":root .wl .f-{c}{{fill:var(--{c})}}:root .wl .s-{c}{{stroke:var(--{c})}}" for c in COLOURS)
    return f":root{{{variables}}}{paints}{asset('wayline.view', 'inspector.css')}"


def scripted_page(title: str, style: str, body: str, script: str, *, connects: bool = False) -> str:
    """Return a page in which no script but this one can run, whatever its texts hold."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    allowed = f"; script-src 'sha256-{digest}'" + ("; connect-src 'self'" if connects else "")
    return report.page(title, f"<script>{script}</script>{body}", allowed, style)


def inspector_page(run: RunView, about: Mapping[str, Any] | None = None) -> str:
    """Return the inspector as one page. `about` is added to the data, for the console."""
    data = json.dumps({**_data(run), **(about or {})}, separators=(",", ":")).replace("<", "\\u003c")
    body = f'<main id="still">{report.run_html(run)}</main><script type="application/json" id="data">{data}</script>'
    return scripted_page(run.title, styles(), body, asset("wayline.view", "inspector.js") + "inspectThisPage();")


def cell(run: RunView) -> str:
    """Return the inspector for a notebook. An untrusted one drops the frame, and so shows the still picture."""
    frame = (
        f'<iframe class="wayline-inspector" title="{escape(run.title[:80])}" sandbox="allow-scripts" '
        f'style="width:100%;height:700px;border:1px solid #8885;border-radius:6px;resize:vertical" '
        f'srcdoc="{html.escape(inspector_page(run))}"></iframe>'
    )
    return f"<style>iframe.wayline-inspector+div{{display:none}}</style>{frame}<div>{report.still_html(run)}</div>"


def _data(run: RunView) -> dict[str, Any]:
    rows = list(walk(run.rows))
    room = max(_LEAST_ROOM, min(_MOST_ROOM, _ROOM // max(1, len(run.records))))
    clock, has_pauses = running_time(run)
    numbers, critical = {row: number for number, row in enumerate(rows)}, critical_path(run.rows, run.is_agent)

    def as_data(row: Row) -> dict[str, Any]:
        record = row.record
        fields = {
            "kind": row.kind,
            "label": clip(row.label, 300),
            "note": row.note,
            "status": row.status,
            "start": round(max(0.0, clock(row.start)), 5),
            "end": round(max(0.0, clock(row.end)), 5),
            "sections": [[heading, clip(text, room)] for heading, text in row.sections.items()],
            "inside": [numbers[inner] for inner in row.inside],
            "figure": row.figure,
            "key": row.key,
            "line": row.line,
            "critical": row in critical,
            "handle": trace.handle(record) if record and can_start_at(record, is_agent=run.is_agent) else None,
            "request": record.request.id if isinstance(record, trace.ModelCall) and record.request else None,
        }
        return {key: value for key, value in fields.items() if value is not None}

    return {
        "rows": [as_data(row) for row in rows],
        "top": [numbers[row] for row in run.rows],
        "requests": _requests(run, room),
        "ledger": _ledger(run, rows),
        "hasPauses": has_pauses,
        "status": run.status,
    }


def _requests(run: RunView, room: int) -> dict[str, Any]:
    """Return the model requests, as compact as in the trace. The page puts one together when it is shown."""
    reader = Requests(run.records, run.messages)

    def parts(request: KeptRequest) -> Iterable[Any]:
        for part in request.parts:
            if isinstance(part, Mapping):
                yield from (
                    {"role": m["role"], "text": clip(message_text(m), room)} for m in reader.messages_in(part, [])
                )
            else:
                yield part

    def text(value: Any) -> str | None:
        return None if value is None else clip(value_text(value), _MOST_ROOM) if value else ""

    return {
        each.id: {"base": each.base, "parts": list(parts(each)), "tools": text(each.tools), "schema": text(each.schema)}
        for each in reader.kept.values()
    }


def _ledger(run: RunView, rows: list[Row]) -> list[dict[str, Any]]:
    """Return each write, with the row of its call."""
    calls: dict[tuple[tuple[str, ...], str], list[int]] = {}
    for number, row in enumerate(rows):
        if isinstance(call := row.record, trace.Call):
            calls.setdefault((call.path, call_text(call.tool, call.args)), []).append(number)
    found = []
    for write in run.ledger:
        text = call_text(write.tool, write.args)
        own = [n for n in calls.get((write.path, text), ()) if rows[n].start <= write.at]
        found.append(
            {"status": write.status, "call": clip(text, 600), "result": write.result, "row": own[-1] if own else None}
        )
    return found
