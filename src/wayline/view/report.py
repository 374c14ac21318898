"""A run as a page. The still forms need no script, and the inspector adds data and a script. None calls out."""

import base64
import functools
import hashlib
import html
import itertools
import json
from collections.abc import Callable, Container, Iterable, Mapping
from importlib import resources
from typing import Any

from markdown_it import MarkdownIt

from wayline import extras
from wayline.graphs.reruns import can_start_at
from wayline.state import trace
from wayline.state.requests import KeptRequest, Requests
from wayline.state.trace import CodeRun
from wayline.state.values import call_text, clip, counted
from wayline.view.canvas import COLOURS, Drawing, escape, lines, printable, stack, wrap
from wayline.view.diagram import Diagram, mermaid, title
from wayline.view.layout import drawing
from wayline.view.listing import outcomes
from wayline.view.progress import Progress
from wayline.view.rows import Row, message_text, usage_of, value_text, walk
from wayline.view.run import RunView
from wayline.view.timeline import MOST_ROWS, critical_path, duration, running_time, timeline
from wayline.view.waits import tally

_MOST_PLANS = 12
_PANE = 800
"""The width in pixels of a plan that is still readable in the inspector's pane."""
_LOOP_ROWS, _STILL_ROWS = 20, 40
_ONLY_IN_INSPECTOR = {
    *("Arguments", "Reply", "Artifact", "Step", "Variables", "Input", "Changes to the state"),
    *("Question", "Deadline", "Event's id"),
}
_ROOM = 1_000_000
"""Characters that a report's long texts share. The trace has them whole."""
_MARKDOWN = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
_MARKDOWN.disable(["link", "image", "autolink", "reference", "entity"])  # they stay text, since they could call out
_MOST_LINES = 1000
_LINE = '<tr class="{}"><td class="muted">{}</td><td>{}</td><td>{}</td></tr>'
# Colours are mixed from the page's own text colour, so that they suit a notebook of any theme.
STYLE = """<style>
.wayline{font:14px/1.5 system-ui,sans-serif;max-width:980px;overflow-wrap:anywhere;text-align:left}
.wayline h2{font-size:18px;margin:4px 0}.wayline h3{font-size:14px;margin:18px 0 4px}.wayline p{margin:4px 0}
.wayline pre{white-space:pre-wrap;margin:2px 0;font:12px/1.5 ui-monospace,monospace;background:none;padding:0}
.wayline div.answer{border-left:3px solid #8888;padding:2px 10px;max-height:24em;overflow:auto}
.wayline .figure{overflow:auto;max-height:760px}.wayline .figure>*{max-width:none}
.wayline .tall{max-height:1500px}
.wayline summary{cursor:pointer}.wayline .inside{margin-left:5px;padding-left:14px;border-left:1px solid #8886}
.wayline .row{display:flex;gap:8px}.wayline .row>b{flex:0 0 64px;text-align:right;font-size:12px;line-height:21px}
.wayline .row>:last-child{flex:1;min-width:0}.wayline .muted{opacity:.72}
.wayline .done{color:color-mix(in srgb,#1fa84a 72%,currentColor)}
.wayline :is(.failed,.rejected,.expired,.invalid,.stopped,.held,.unknown,.budget,.loop){
color:color-mix(in srgb,#f0363f 78%,currentColor)}
.wayline :is(.repair,.replan,.paused,.running){color:color-mix(in srgb,#e8790c 78%,currentColor)}
.wayline table.lines{border-collapse:collapse;font:12px/1.6 ui-monospace,monospace;margin:6px 0 12px;table-layout:auto}
.wayline .lines tr{background:none}
.wayline .lines td{padding:0 10px;text-align:left;vertical-align:top;white-space:pre-wrap}
.wayline .lines td:first-child{text-align:right;white-space:pre;border-right:1px solid #8886;user-select:none}
.wayline .lines .faint{opacity:.45}.wayline .lines .stop{background:#f0363f22}.wayline .lines b{white-space:pre}
</style>"""


def page(title: str, body: str, also_allowed: str = "", style: str = "") -> str:
    policy = f"default-src 'none'; base-uri 'none'; style-src 'unsafe-inline'; img-src data:{also_allowed}"
    return (
        f'<!doctype html><html><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f"<title>{escape(title[:80])}</title>"
        "<style>body{margin:24px;color:#1f2328}@media (prefers-color-scheme:dark){:root{color-scheme:dark}"
        f"body{{color:#e6edf3;background:#0d1117}}}}{style}</style></head><body>{body}</body></html>"
    )


def as_image(svg: str) -> str:
    """Wrap an SVG in an image tag, since notebook viewers strip inline SVG from HTML."""
    return f'<img alt="diagram" src="data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}">'


def figure(diagram: Diagram, title: str, draw: Callable[[Diagram], Drawing] = drawing) -> str:
    drawn = draw(diagram).svg(title) if extras.has("pictures") else f"<pre>{escape(mermaid(diagram))}</pre>"
    is_program = any(shape.is_code for shape in diagram.shapes)
    return f'<div class="figure{" tall" if is_program else ""}">{drawn}</div>'


def _heading(run: RunView) -> list[str]:
    facts = title(run.strategy, str(run.usage))
    parts = [
        f"<h2>{escape(clip(run.title, 300))}</h2>",
        f'<p>{_status(run.status)} <span class="muted facts">{escape(facts)}</span></p>',
    ]
    parts += [f'<p class="detail">{escape(clip(line, 1000))}</p>' for line in (run.detail, *run.questions) if line]
    if run.answer:
        parts.append(f'<div class="answer">{_MARKDOWN.render(printable(clip(run.answer, 50_000)))}</div>')
    return parts


def run_html(run: RunView) -> str:
    """Return a run as still HTML. The inspector takes its heading, its answer and each `section` from this."""
    room = max(300, min(20_000, _ROOM // max(1, len(run.records))))
    parts = [*_heading(run), f"<section><h3>Graph</h3>{figure(run.graph(), 'Graph')}</section>"]
    for plan in itertools.islice(run.plans(), _MOST_PLANS):
        parts += [
            f"<section><h3>{escape(plan.heading)}</h3>",
            *(f'<p class="replan">{escape(clip(note, 300))}</p>' for note in plan.notes[:8]),
            program_table(plan.progress, plan.not_run),
            figure(plan.diagram, plan.heading, lambda diagram: drawing(diagram, key=False, row_width=_PANE)),
            "</section>",
        ]
    parts += ["<h3>Timeline</h3>", f'<div class="figure">{timeline(run).svg("Timeline")}</div>']
    parts += ["<h3>What happened</h3>", log(run, room)]
    return f'{STYLE}<div class="wayline">{"".join(parts)}</div>'


def still_html(run: RunView) -> str:
    """Return a run as one image, for viewers that allow neither scripts nor styles."""
    drawn = stack(_pictures(run, _STILL_ROWS), 22) if extras.has("pictures") else timeline(run, _STILL_ROWS)
    return f'{STYLE}<div class="wayline">{"".join(_heading(run))}{as_image(drawn.svg(run.title))}</div>'


def run_drawing(run: RunView) -> Drawing:
    """Draw everything about a run but its log."""
    ending = lines([title(run.status, run.strategy, str(run.usage))], "good" if run.status == "done" else "bad")
    told = run.answer or run.detail or "\n".join(run.questions)
    said = [row for line in told[:4000].splitlines() for row in wrap(line, 100, 4) if row]
    heading = stack(
        [lines(wrap(run.title, 100, 2), bold=True), lines(said if len(said) <= 8 else [*said[:7], "…"]), ending], 4
    )
    return stack([heading, *_pictures(run)], 22)


def _pictures(run: RunView, most_rows: int = MOST_ROWS) -> list[Drawing]:
    parts = [stack([lines(["Path taken"], bold=True), drawing(run.path())])]
    for plan in itertools.islice(run.plans(), _MOST_PLANS):
        said = [lines([wrap(note, 100, 1)[0] for note in plan.notes[:8]], "replan")] if plan.notes else []
        parts.append(stack([lines(wrap(plan.heading, 100, 1), bold=True), *said, drawing(plan.diagram, key=False)]))
    return [*parts, stack([lines(["Timeline"], bold=True), timeline(run, most_rows)])]


def _status(status: str) -> str:
    return f'<b class="{escape(status)}">{escape(status)}</b>'


def log(run: RunView, room: int) -> str:
    """Write the inspector's rows as HTML that folds without a script. A long text is cut to `room` characters."""

    def entry(row: Row) -> str:
        texts = [(heading, text) for heading, text in row.sections.items() if heading not in _ONLY_IN_INSPECTOR]
        after = "".join(_line(row.status if name == "Error" else name.lower(), text, room) for name, text in texts)
        inside = "".join(map(entry, row.inside if row.kind != "loop" else _worth_showing(row.inside)))
        if row.kind in ("call", "model"):
            about = title(row.label, row.note, duration(row.end - row.start))
            return _line(row.kind, about, room, "muted" if row.kind == "model" else "") + inside + after
        if row.kind == "wait":
            about = title(row.label, row.note)
            return (
                _line("waiting", about, room, "paused")
                if row.status == "paused"
                else _line("wait", about, room) + after
            )
        if row.kind == "note" or (row.kind == "node" and (run.is_agent or not inside)):
            return inside + after
        cost = str(usage) if (usage := usage_of(row.inside)).model_calls else row.note
        head = f'<b>{escape(clip(row.label, 120))}</b> {_status(row.status)} <span class="muted">{escape(cost)}</span>'
        body = f'<div class="inside">{inside}{after if row.kind == "step" else ""}</div>'
        return f'<div class="row"><b>{row.kind}</b><details><summary>{head}</summary>{body}</details></div>'

    return "".join(map(entry, run.rows))


def _worth_showing(rows: list[Row]) -> list[Row]:
    """Return the first and the last of a loop's many rows, and the first that did not succeed."""
    kept = {*rows[:_LOOP_ROWS], *[row for row in rows if row.status != "done"][:_LOOP_ROWS], *rows[-_LOOP_ROWS:]}
    rest = Row("note", "", 0, 0, sections={"…": f"{len(rows) - len(kept):,} more of these are in the trace."})
    return [row for row in rows if row in kept] + ([rest] if len(kept) < len(rows) else [])


def _line(label: str, text: str, room: int, style: str = "") -> str:
    body = f'<span style="white-space:pre-wrap">{escape(text)}</span>'
    if len(text) > 240 or text.count("\n") > 5:
        head = f'{escape(" ".join(text[:100].split()))}… <span class="muted">{len(text):,} characters</span>'
        body = f"<details><summary>{head}</summary><pre>{escape(clip(text, room))}</pre></details>"
    return f'<div class="row {style}">{_status(label)}{body}</div>'


def program_table(progress: Progress, not_run: Container[int]) -> str:
    """Return a table of a program's lines and what happened on each, or nothing for a plan of steps."""
    if (program := progress.plan.program) is None:
        return ""
    decided = {line: said for line, _, said in outcomes(program, CodeRun(counts=progress.counts), slice(0))}
    source = program.split("\n")
    rows = []
    for number, text in enumerate(source[:_MOST_LINES], 1):
        calls, stop = progress.calls_on(number) - progress.waits_on(number), progress.stopped_at.get(number)
        pending = progress.pending.get(number, [])
        waits = tally(progress.waits.get(number, []), pending)
        facts = ", ".join(filter(None, [counted(calls, "call") if calls > 0 else "", *waits, decided.get(number)]))
        tone = "paused" if pending else "done"
        said = " ".join(filter(None, [facts and f'<b class="{tone}">{escape(facts)}</b>', stop and _status(stop)]))
        style = "stop" if stop else "faint" if number in not_run else ""
        rows.append(_LINE.format(style, number, escape(clip(text, 600)), said))
    if len(source) > _MOST_LINES:
        rows.append(_LINE.format("faint", "…", f"{len(source) - _MOST_LINES:,} more lines", ""))
    return f'<table class="lines">{"".join(rows)}</table>'


_DATA_ROOM, _LEAST_ROOM, _MOST_ROOM = 12_000_000, 2_000, 200_000
"""Characters that the inspector's texts share, and the bounds for each. The trace has them whole."""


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
    return page(title, f"<script>{script}</script>{body}", allowed, style)


def inspector_page(run: RunView, about: Mapping[str, Any] | None = None) -> str:
    """Return the inspector as one page. `about` is added to the data, for the console."""
    data = json.dumps({**_data(run), **(about or {})}, separators=(",", ":")).replace("<", "\\u003c")
    body = f'<main id="still">{run_html(run)}</main><script type="application/json" id="data">{data}</script>'
    return scripted_page(run.title, styles(), body, asset("wayline.view", "inspector.js") + "inspectThisPage();")


def cell(run: RunView) -> str:
    """Return the inspector for a notebook. An untrusted one drops the frame, and so shows the still picture."""
    frame = (
        f'<iframe class="wayline-inspector" title="{escape(run.title[:80])}" sandbox="allow-scripts" '
        f'style="width:100%;height:700px;border:1px solid #8885;border-radius:6px;resize:vertical" '
        f'srcdoc="{html.escape(inspector_page(run))}"></iframe>'
    )
    return f"<style>iframe.wayline-inspector+div{{display:none}}</style>{frame}<div>{still_html(run)}</div>"


def _data(run: RunView) -> dict[str, Any]:
    rows = list(walk(run.rows))
    room = max(_LEAST_ROOM, min(_MOST_ROOM, _DATA_ROOM // max(1, len(run.records))))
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
