"""A run's still forms: HTML that needs no script, and one SVG."""

import base64
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Container, Sequence

from markdown_it import MarkdownIt

from wayline import extras
from wayline.state import trace
from wayline.state.calls import BY_MIDDLEWARE
from wayline.state.trace import CodeRun
from wayline.state.values import as_text, call_text, clip, counted
from wayline.state.writes import Write
from wayline.view.canvas import Drawing, escape, lines, printable, stack, wrap
from wayline.view.diagram import Diagram, mermaid
from wayline.view.layout import drawing
from wayline.view.listing import outcomes
from wayline.view.progress import Progress
from wayline.view.run import Fold, RunView
from wayline.view.timeline import duration, timeline

_MOST_PLANS = 12
_PANE = 800
"""The width in pixels of a plan that is still readable in the inspector's pane."""
_LOOP_ROWS = _STILL_ROWS = 40
_ROOM = 1_000_000
"""Characters that a report's long texts share. The trace has them whole."""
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
    facts = " · ".join(filter(None, [run.strategy, str(run.usage)]))
    parts = [
        f"<h2>{escape(clip(run.title, 300))}</h2>",
        f'<p>{_status(run.status)} <span class="muted facts">{escape(facts)}</span></p>',
    ]
    parts += [f'<p class="detail">{escape(clip(line, 1000))}</p>' for line in (run.detail, *run.questions) if line]
    if run.answer:
        parts.append(f'<div class="answer">{as_html(clip(run.answer, 50_000))}</div>')
    return parts


def run_html(run: RunView) -> str:
    """The inspector takes its heading, its answer and each `section` from this."""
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
    parts += ["<h3>What happened</h3>", log(run.root, room)]
    return f'{STYLE}<div class="wayline">{"".join(parts)}</div>'


def still_html(run: RunView) -> str:
    """For viewers that allow neither scripts nor styles."""
    drawn = stack(_pictures(run, _STILL_ROWS), 22) if extras.has("pictures") else timeline(run, _STILL_ROWS)
    return f'{STYLE}<div class="wayline">{"".join(_heading(run))}{as_image(drawn.svg(run.title))}</div>'


def run_drawing(run: RunView) -> Drawing:
    """Draw everything about a run but its log."""
    ending = lines(
        [" · ".join(filter(None, [run.status, run.strategy, str(run.usage)]))],
        "good" if run.status == "done" else "bad",
    )
    said = [row for line in as_lines(run.answer[:4000]) or [run.detail] for row in wrap(line, 100, 4)]
    heading = stack(
        [lines(wrap(run.title, 100, 2), bold=True), lines(said if len(said) <= 8 else [*said[:7], "…"]), ending], 4
    )
    return stack([heading, *_pictures(run, None)], 22)


def _pictures(run: RunView, most_rows: int | None) -> list[Drawing]:
    parts = [stack([lines(["Path taken"], bold=True), drawing(run.path())])]
    for plan in itertools.islice(run.plans(), _MOST_PLANS):
        said = [lines([wrap(note, 100, 1)[0] for note in plan.notes[:8]], "replan")] if plan.notes else []
        parts.append(stack([lines(wrap(plan.heading, 100, 1), bold=True), *said, drawing(plan.diagram, key=False)]))
    return [*parts, stack([lines(["Timeline"], bold=True), timeline(run, most_rows) if most_rows else timeline(run)])]


def _status(status: str) -> str:
    return f'<b class="{escape(status)}">{escape(status)}</b>'


def log(fold: Fold, room: int) -> str:
    rows = []
    shown = _worth_showing(fold)
    for is_shown, group in itertools.groupby(enumerate(fold.items), lambda pair: pair[0] in shown):
        items = [item for _, item in group]
        if is_shown:
            rows += [_fold(item, room) if isinstance(item, Fold) else _row(item, room) for item in items]
        else:
            rows.append(_line("…", f"{len(items):,} more records are in the trace.", room, "muted"))
    if code := fold.result and fold.result.code:
        said_by_code = {"printed": code.printed.rstrip("\n"), "replan": code.replan}
        rows += [_line(label, text, room) for label, text in said_by_code.items() if text]
    said = [item.value for item in fold.items if isinstance(item, trace.Observation)]
    if fold.result and fold.result.value not in said[-1:] and not (code and fold.result.value is None):
        rows.append(_line(fold.status, as_text(fold.result.value), room))
    return "".join(rows)


def _worth_showing(fold: Fold) -> Container[int]:
    """Of a code step's many records: the first, the last, and the first calls that did not succeed."""
    count = len(fold.items)
    if not (fold.step and fold.step.code) or count <= 3 * _LOOP_ROWS:
        return range(count)
    setbacks = [i.id for i in fold.items if isinstance(i, trace.Observation) and i.status != "done"][:_LOOP_ROWS]
    of_setbacks = (number for number, item in enumerate(fold.items) if getattr(item, "id", None) in setbacks)
    return {*range(_LOOP_ROWS), *of_setbacks, *range(count - _LOOP_ROWS, count)}


def _fold(fold: Fold, room: int) -> str:
    usage = fold.usage()
    cost = f' <span class="muted">{escape(usage)}</span>' if usage.model_calls else ""
    title = f"<b>{escape(fold.label)}</b> {escape(clip(fold.work, 100))} {_status(fold.status)}{cost}"
    inside = f'<details><summary>{title}</summary><div class="inside">{log(fold, room)}</div></details>'
    return f'<div class="row"><b>{fold.kind}</b>{inside}</div>'


def _row(record: trace.Record, room: int) -> str:
    match record:
        case trace.ModelCall(usage=usage):
            cost = "" if usage.usd is None else f", ${usage.usd:.4f}"
            about = "about " if usage.estimated else ""
            tokens = f"{about}{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out{cost}"
            call = _line("model", f"{record.role}: {tokens}, {duration(record.seconds)}", room, "muted")
            return call + _line("reasoning", record.reasoning, room) if record.reasoning else call
        case trace.Call():
            where = f"line {record.line}: " if record.line else ""
            return _line("call", where + call_text(record.tool, record.args), room)
        case trace.Observation():
            decided = f"(a person's decision: {record.decision}) " if record.decision else ""
            if record.decision == BY_MIDDLEWARE:
                decided = "(middleware answered, and the tool did not run) "
            return _line("result" if record.status == "done" else record.status, decided + as_text(record.value), room)
        case trace.Planned():
            return _line("replan" if record.reason else "plan", f"{record.reason}\n{record.plan}".strip(), room)
        case trace.Thought() | trace.Repair() | trace.Lesson() | trace.Learned() | trace.Compacted():
            return _line(record.kind, record.text, room)
        case trace.Routed():
            return _line("route", ": ".join(filter(None, [record.to, record.reason])), room)
        case trace.Judged():
            return _line("verdict", f"{record.label}. {record.feedback}", room)
        case trace.Started() if record.path:
            return _line("task", record.task, room)
        case trace.Finished():
            return _line("answer", record.answer, room)
    return ""


def _line(label: str, text: str, room: int, style: str = "") -> str:
    body = f'<span style="white-space:pre-wrap">{escape(text)}</span>'
    if len(text) > 240 or text.count("\n") > 5:
        head = f'{escape(" ".join(text[:100].split()))}… <span class="muted">{len(text):,} characters</span>'
        body = f"<details><summary>{head}</summary><pre>{escape(clip(text, room))}</pre></details>"
    return f'<div class="row {style}"><b class="{escape(label)}">{escape(label)}</b>{body}</div>'


_MOST_LINES, _MOST_WRITES = 1000, 100


def program_table(progress: Progress, not_run: Container[int]) -> str:
    """Each line with its number and what happened there. Empty for a plan that is no program."""
    if (program := progress.plan.program) is None:
        return ""
    decided = {line: said for line, _, said in outcomes(program, CodeRun(counts=progress.counts), slice(0))}
    source = program.split("\n")
    rows = []
    for number, text in enumerate(source[:_MOST_LINES], 1):
        calls, stop = progress.calls_on(number), progress.stopped_at.get(number)
        facts = ", ".join(filter(None, [counted(calls, "call") if calls else "", decided.get(number)]))
        said = f'<b class="done">{facts}</b>' if facts else ""
        if stop:
            said += f'{" " if said else ""}<b class="{escape(stop)}">{escape(stop)}</b>'
        rows.append(
            _table_row("stop" if stop else "faint" if number in not_run else "", number, escape(clip(text, 600)), said)
        )
    if len(source) > _MOST_LINES:
        rows.append(_table_row("faint", "…", f"{len(source) - _MOST_LINES:,} more lines", ""))
    return f'<table class="lines">{"".join(rows)}</table>'


def ledger_table(writes: Sequence[Write]) -> str:
    """A long ledger keeps the writes that did not succeed before any others, and counts the rest."""
    shown = {write.number for write in sorted(writes, key=lambda write: write.status == "done")[:_MOST_WRITES]}
    rows = [
        _table_row(
            "",
            write.number + 1,
            f'<b class="{escape(write.status)}">{escape(write.status)}</b>',
            escape(clip(call_text(write.tool, write.args), 300)),
            f'<span class="muted">{escape(clip(write.result, 200))}</span>',
        )
        for write in writes
        if write.number in shown
    ]
    others = Counter((write.status, write.tool) for write in writes if write.number not in shown)
    rows += [
        _table_row(
            "", "…", f'<b class="{escape(status)}">{escape(status)}</b>', f"{count:,} more of {escape(tool)}", ""
        )
        for (status, tool), count in others.items()
    ]
    return f'<table class="lines">{"".join(rows)}</table>'


def _table_row(style: str, number: int | str, *cells: str) -> str:
    """The cells are HTML already."""
    first = f'<td class="muted">{number}</td>'
    return f'<tr class="{style}">{first}{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'


@functools.cache
def _reader() -> MarkdownIt:
    reader = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
    return reader.disable(["link", "image", "autolink", "reference", "entity"])


def as_html(text: str) -> str:
    return str(_reader().render(printable(text)))


def as_lines(text: str) -> list[str]:
    """Without the marks, for SVG: a line for each paragraph, item and row."""
    found, lead = [""], ""
    for token in _reader().parse(text):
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
