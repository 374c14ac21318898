"""The boxes of a program's picture: their words, counts and statuses."""

import ast
from collections import Counter
from collections.abc import Container

from wayline.engine.programs.verbs import VERBS
from wayline.state.plan import Step
from wayline.view.diagram import Shape
from wayline.view.exits import Times
from wayline.view.progress import Progress
from wayline.view.sites import Site, Sites

NOT_RUN = "not run"


def title(*parts: str) -> str:
    return " · ".join(filter(None, parts))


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
        """A statement or an expression as it was written, on one line."""
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            return f"def {node.name}(…)" if isinstance(node, ast.FunctionDef) else f"class {node.name}"
        if node.end_lineno != node.lineno:
            return ast.unparse(node)
        return self._rows[node.lineno - 1][node.col_offset : node.end_col_offset].decode()

    def fixed(self, statements: list[ast.stmt], times: Times) -> Shape:
        lines = lines_of(statements[0].lineno, statements[-1].end_lineno or statements[-1].lineno)
        return Shape(lines, "fixed", "\n".join(map(self.source, statements)), status_of(times), is_code=True)

    def step(self, step: Step, site: Site, text: str) -> Shape:
        status = self.progress.status(step.id) if self.progress else ""
        said = "" if status in ("done", NOT_RUN) else status
        label = title(f"line {site.line}", site.name, self._mark(site), said)
        return Shape(label, "tools", text, NOT_RUN if status == "skipped" else status, is_code=True)

    def call(self, site: Site, text: str, times: Times, is_counted: bool) -> Shape:
        """`is_counted` says that the step has ended, so that no count means no call."""
        if site.kind == "helper":
            return Shape(title(f"line {site.line}", site.name), "agent", text, status_of(times), is_code=True)
        count, is_own = self._count(site, times)
        name = f"{site.name} ×{count:,}{'' if is_own else ' on this line'}" if count else site.name
        setbacks = self.progress.setbacks.get((site.line, site.name), Counter()) if self.progress else Counter()
        said = [f"{number:,} {status}" for status, number in setbacks.items()]
        status = status_of(count if count or is_counted or times == 0 else None)
        if count and is_own and sum(setbacks.values()) >= count:
            status, said = "failed", list(setbacks) if len(setbacks) == 1 else said
        return Shape(title(f"line {site.line}", name, self._mark(site), *said), site.kind, text, status, is_code=True)

    def _count(self, site: Site, times: Times) -> tuple[int, bool]:
        """A site's calls, and whether they are its own or are shared with others on its line."""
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
