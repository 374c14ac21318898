"""A comparison as HTML: the table, accuracy against cost, tasks by agents, and each run a click away."""

from wayline.comparing.summary import HEAD, Summary, Trial, mark
from wayline.state.values import as_text, clip
from wayline.view import report as html
from wayline.view.canvas import LINE, Drawing, escape, paint, rect, text, width_of, wrap
from wayline.view.run import RunView

_LEFT, _TOP, _WIDTH, _HEIGHT = 48, 28, 460, 220
_TABLE = (
    "<style>.wayline table{border-collapse:collapse}"
    ".wayline :is(td,th){padding:2px 8px;text-align:right;overflow-wrap:normal}"
    ".wayline .grid :is(td,th):first-child{text-align:left}</style>"
)


def plot(report: Summary) -> Drawing:
    most = max(map(report.cost, report.rows)) * 1.1 or 1

    def y_of(accuracy: float) -> float:
        return _TOP + _HEIGHT * (1 - accuracy)

    parts = [text(0, 6, "accuracy, with its 95% interval", "muted")]
    for quarter in range(5):
        y, x, cost = y_of(quarter / 4), _LEFT + _WIDTH * quarter / 4, most * quarter / 4
        parts += [rect(_LEFT, y, _WIDTH, 0.6, "rule"), text(_LEFT - 8, y, f"{quarter / 4:.0%}", "muted", "end")]
        parts.append(text(x, y_of(0) + 14, f"${cost:.3g}" if report.priced else f"{cost:,.0f}", "muted", "middle"))
    parts.append(
        text(
            _LEFT + _WIDTH / 2, y_of(0) + 34, "cost of a run" if report.priced else "tokens in a run", "muted", "middle"
        )
    )
    label_y, right = -LINE * 1.0, _LEFT + _WIDTH + 24.0
    for row in sorted(report.rows, key=lambda row: (-row.accuracy, -report.cost(row))):
        x, y = _LEFT + _WIDTH * report.cost(row) / most, y_of(row.accuracy)
        colour = "good" if row.name == report.choice else "accent"
        label_y, label = max(y - 12, label_y + LINE + 8), wrap(row.name, 30, 1)[0]  # never two on one line
        parts.append(rect(x - 0.7, y_of(row.high), 1.4, y_of(row.low) - y_of(row.high), colour))
        parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="5" {paint(colour, "paper")}/>')
        parts += [
            rect(x + 6, label_y - 7, width_of(label) + 4, 14, "paper"),
            text(x + 8, label_y, label, colour, bold=True),
        ]
        right = max(right, x + 12 + width_of(label))
    return Drawing(right, max(y_of(0) + 44, label_y + LINE), "".join(parts))


def comparison_html(report: Summary) -> str:
    rows = [("th", HEAD), *(("td", row.cells()) for row in report.rows)]
    table = "".join(f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>" for tag, cells in rows)
    parts = [
        f"<p><b>{escape(report.verdict)}</b></p><table>{table}</table>",
        html.as_image(plot(report).svg("Accuracy against cost")),
        _grid(report),
    ]
    room = max(200, 1_000_000 // max(1, sum(len(trial.result["trace"]) for trial in report.trials)))
    opened = " open" if len(report.trials) <= 40 else ""
    for row in report.rows:
        trials = "".join(_trial(trial, room) for trial in report.trials if trial.agent == row.name)
        parts.append(
            f'<details{opened}><summary><b>{escape(row.name)}</b></summary><div class="inside">{trials}</div></details>'
        )
    return f'{html.STYLE}{_TABLE}<div class="wayline">{"".join(parts)}</div>'


def _grid(report: Summary) -> str:
    head = "".join(f"<th>{escape(row.name)}</th>" for row in report.rows)
    rows = "".join(
        f"<tr><td>{escape(clip(task, 120))}</td>{''.join(f'<td>{_mark(score)}</td>' for score in scores.values())}</tr>"
        for task, scores in report.grid
    )
    opened = " open" if len(report.grid) <= 40 else ""
    table = f'<table class="grid"><tr><th>task</th>{head}</tr>{rows}</table>'
    return f"<details{opened}><summary><b>Tasks by agents</b></summary>{table}</details>"


def _mark(score: float) -> str:
    colour = "done" if score == 1 else "failed" if score == 0 else ""
    return f'<b class="{colour}">{mark(score)}</b>'


def _trial(trial: Trial, room: int) -> str:
    result = trial.result
    facts = f"{result['stop_reason']}, {result['usage'].tokens:,} tokens"
    log = html.log(RunView(result).root, room) or f"<p>{escape(clip(result['answer'], room))}</p>"
    detail = "" if result["stop_reason"] == "done" else result.get("stop_detail", "")
    return (
        f"<details><summary>{_mark(trial.score)} {escape(clip(trial.task, 120))} "
        f'<span class="muted">{escape(facts)}</span></summary>'
        f'<div class="inside">{log}<p>Expected: {escape(clip(as_text(trial.expected), 500))}</p>'
        f"<p>{escape(clip(detail, 500))}</p></div></details>"
    )


def comparison_page(report: Summary) -> str:
    return html.page("Comparison", comparison_html(report))
