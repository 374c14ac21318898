"""A run's still forms: HTML that needs no script, and one SVG."""

import base64
import itertools
from collections import Counter
from collections.abc import Callable, Container, Sequence

from markdown_it import MarkdownIt

from wayline import extras
from wayline.state.trace import CodeRun
from wayline.state.values import call_text, clip, counted
from wayline.state.writes import Write
from wayline.view.canvas import Drawing, escape, lines, printable, stack, wrap
from wayline.view.diagram import Diagram, mermaid, title
from wayline.view.layout import drawing
from wayline.view.listing import outcomes
from wayline.view.progress import Progress
from wayline.view.rows import Row, usage_of
from wayline.view.run import RunView
from wayline.view.timeline import MOST_ROWS, duration, timeline

_MOST_PLANS = 12
_PANE = 800
"""The width in pixels of a plan that is still readable in the inspector's pane."""
_LOOP_ROWS, _STILL_ROWS = 20, 40
_ONLY_IN_INSPECTOR = ("Arguments", "Reply", "Artifact", "Step", "Variables", "Input", "Changes to the state")
_ROOM = 1_000_000
"""Characters that a report's long texts share. The trace has them whole."""
_MARKDOWN = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
_MARKDOWN.disable(["link", "image", "autolink", "reference", "entity"])  # they stay text, since they could call out
_MOST_LINES, _MOST_WRITES = 1000, 100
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
.wayline :is(.failed,.rejected,.invalid,.stopped,.held,.unknown,.budget,.loop){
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
    if run.ledger:
        parts += ["<h3>Ledger of writes</h3>", ledger_table(run.ledger)]
    parts += ["<h3>Timeline</h3>", f'<div class="figure">{timeline(run).svg("Timeline")}</div>']
    parts += ["<h3>What happened</h3>", log(run, room)]
    return f'{STYLE}<div class="wayline">{"".join(parts)}</div>'


def still_html(run: RunView) -> str:
    """Return a run as one image, for viewers that allow neither scripts nor styles."""
    drawn = stack(_pictures(run, _STILL_ROWS), 22) if extras.has("pictures") else timeline(run, _STILL_ROWS)
    return f'{STYLE}<div class="wayline">{"".join(_heading(run))}{as_image(drawn.svg(run.title))}</div>'


def run_drawing(run: RunView) -> Drawing:
    """Draw everything about a run but its log."""
    ending = lines(
        [title(run.status, run.strategy, str(run.usage))],
        "good" if run.status == "done" else "bad",
    )
    said = [row for line in _markdown_lines(run.answer[:4000]) or [run.detail] for row in wrap(line, 100, 4)]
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
        calls, stop = progress.calls_on(number), progress.stopped_at.get(number)
        facts = ", ".join(filter(None, [counted(calls, "call") if calls else "", decided.get(number)]))
        said = " ".join(filter(None, [facts and f'<b class="done">{facts}</b>', stop and _status(stop)]))
        rows.append(
            _table_row("stop" if stop else "faint" if number in not_run else "", number, escape(clip(text, 600)), said)
        )
    if len(source) > _MOST_LINES:
        rows.append(_table_row("faint", "…", f"{len(source) - _MOST_LINES:,} more lines", ""))
    return f'<table class="lines">{"".join(rows)}</table>'


def ledger_table(writes: Sequence[Write]) -> str:
    """Return a table of writes. A long one keeps those that did not succeed first, and counts the rest."""
    shown = {write.number for write in sorted(writes, key=lambda write: write.status == "done")[:_MOST_WRITES]}
    rows = [
        _table_row(
            "",
            write.number + 1,
            _status(write.status),
            escape(clip(call_text(write.tool, write.args), 300)),
            f'<span class="muted">{escape(clip(write.result, 200))}</span>',
        )
        for write in writes
        if write.number in shown
    ]
    others = Counter((write.status, write.tool) for write in writes if write.number not in shown)
    rows += [
        _table_row("", "…", _status(status), f"{count:,} more of {escape(tool)}", "")
        for (status, tool), count in others.items()
    ]
    return f'<table class="lines">{"".join(rows)}</table>'


def _table_row(style: str, number: int | str, *cells: str) -> str:
    """Return a numbered row of cells that are HTML already."""
    first = f'<td class="muted">{number}</td>'
    return f'<tr class="{style}">{first}{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'


def _markdown_lines(text: str) -> list[str]:
    """Return Markdown without its marks, for SVG: a line for each paragraph, item and row."""
    found, lead = [""], ""
    for token in _MARKDOWN.parse(text):
        if token.type == "list_item_open":
            lead = f"{token.info}. " if token.info else "• "
        elif token.type == "inline":
            found[-1] += lead + "".join(
                part.content or " " * part.type.endswith("break") for part in token.children or ()
            )
            lead = ""
        elif token.type in ("td_open", "th_open") and found[-1]:
            found[-1] += " · "
        elif token.type in ("fence", "code_block"):
            found += [*token.content.splitlines(), ""]
        elif token.type in ("paragraph_close", "heading_close", "tr_close"):
            found.append("")
    return [line for line in found if line.strip()]
