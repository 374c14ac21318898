"""The parts of a program's picture: boxes with their words, counts and statuses, and edges that have no end yet."""

import ast
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

from wayline.engine.programs.verbs import VERBS
from wayline.state.plan import Step
from wayline.view.diagram import Shape, title
from wayline.view.progress import NOT_RUN, Progress, Site, Sites

Times = int | None
"""How often a run came to a place. None if that is not known, as before a run."""


@dataclass(frozen=True)
class Exit:
    """An edge that has no end yet. At the top of an open box it has no start either."""

    start: Shape | None
    times: Times
    label: str = ""
    is_ruled_out: bool = False
    """The run's own count of this branch is 0."""


def total(counts: Iterable[Times]) -> Times:
    """Add up counts. If only some are known, the sum is a lower bound."""
    counts = list(counts)
    return sum(filter(None, counts)) or (None if None in counts else 0)


def times_of(exits: list[Exit]) -> Times:
    return total(exit.times for exit in exits)


def less(times: Times, fewer: Times) -> Times:
    if times == 0 or fewer == 0:
        return times
    return None if times is None or fewer is None else max(0, times - fewer)


def with_times(exits: list[Exit], times: Times) -> list[Exit]:
    """Return the same exits, which together are now known to have been taken so often."""
    if times_of(exits) == times:
        return exits
    first, *others = sorted(exits, key=lambda exit: exit.times == 0) or [Exit(None, None)]
    return [
        replace(first, times=times),
        *(replace(exit, times=0 if 0 in (times, exit.times) else None) for exit in others),
    ]


def line_box(line: int, kind: str, code: str, status: str, *said: str, last: int | None = None) -> Shape:
    """Make the box for a line of a program, or for those up to `last`. `said` follows the line's number."""
    return Shape(title(lines_of(line, last or line), *said), kind, code, status, is_code=True, name=f"line:{line}")


def status_of(times: Times) -> str:
    return "" if times is None else "done" if times else NOT_RUN


def lines_of(first: int, last: int) -> str:
    return f"line {first}" if first == last else f"lines {first}–{last}"


class Boxes:
    def __init__(self, sites: Sites, progress: Progress | None, earlier: Container[str] | None) -> None:
        """`earlier` has the calls of the plan before this one, if there was one."""
        self.sites, self.progress, self.earlier = sites, progress, earlier
        self._rows = [row.encode() for row in sites.program.source.split("\n")]

    def source(self, node: ast.stmt | ast.expr) -> str:
        """Return a statement or an expression as it was written, on one line."""
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            return f"def {node.name}(…)" if isinstance(node, ast.FunctionDef) else f"class {node.name}"
        if node.end_lineno != node.lineno:
            return ast.unparse(node)
        return self._rows[node.lineno - 1][node.col_offset : node.end_col_offset].decode()

    def fixed(self, statements: list[ast.stmt], times: Times) -> Shape:
        code = "\n".join(map(self.source, statements))
        return line_box(statements[0].lineno, "fixed", code, status_of(times), last=statements[-1].end_lineno)

    def step(self, step: Step, site: Site, text: str) -> Shape:
        status = self.progress.status(step.id) if self.progress else ""
        said = "" if status in ("done", NOT_RUN) else status
        status = NOT_RUN if status == "skipped" else status
        return line_box(site.line, "tools", text, status, site.name, self._mark(site), said)

    def call(self, site: Site, text: str, times: Times, is_counted: bool) -> Shape:
        """Make a call's box. `is_counted` says that the step has ended, so that no count means no call."""
        if site.kind == "helper":
            return line_box(site.line, "agent", text, status_of(times), site.name)
        count, is_own = self._count(site, times)
        name = f"{site.name} ×{count:,}{'' if is_own else ' on this line'}" if count else site.name
        failures = self.progress.failures.get((site.line, site.name), Counter()) if self.progress else Counter()
        said = [f"{number:,} {status}" for status, number in failures.items()]
        status = status_of(count if count or is_counted or times == 0 else None)
        if count and is_own and sum(failures.values()) >= count:
            status, said = "failed", list(failures) if len(failures) == 1 else said
        return line_box(site.line, site.kind, text, status, name, self._mark(site), *said)

    def _count(self, site: Site, times: Times) -> tuple[int, bool]:
        """Return the number of a site's calls, and whether they are its own or are shared with others on its line."""
        if not self.progress:
            return 0, True
        names, count = self.sites.on_line.get(site.line, Counter()), self.progress.calls_on(site.line)
        sharing = sum(names.values())
        if len(names) > 1:
            by_tool = {name: self.progress.calls[site.line, name] for name in names if name not in VERBS}
            if site.name in by_tool:
                count, sharing = by_tool[site.name], names[site.name]
            else:
                count, sharing = count - sum(by_tool.values()), sharing - sum(names[name] for name in by_tool)
        if times and count == times * sharing:
            return times, True
        return count, sharing <= 1

    def _mark(self, site: Site) -> str:
        if self.earlier is None:
            return ""
        return "kept" if ast.unparse(site.node) in self.earlier else "new"
