"""A run in words, for the terminal and the pages: its records, its programs, and what their loops and branches did."""

import ast
import math
from collections.abc import Callable, Iterator

from wayline.state import trace
from wayline.state.plan import Plan
from wayline.state.programs.text import VERB_EFFECTS, read_program, walk
from wayline.state.trace import CodeRun
from wayline.state.values import as_text


def numbered(plan: Plan) -> str:
    """Return a program with its line numbers, and any other plan as its steps."""
    if plan.program is None:
        return str(plan)
    rows = plan.program.split("\n")
    return "\n".join(f"{number:>{len(str(len(rows)))}} | {row}".rstrip() for number, row in enumerate(rows, 1))


def heading(node: ast.AST, written: Callable[[ast.expr], str] = ast.unparse) -> str:
    """Return a compound statement without its body."""
    match node:
        case ast.For():
            target = ast.unparse(node.target)
            return f"for {target[1:-1] if isinstance(node.target, ast.Tuple) else target} in {written(node.iter)}"
        case ast.While() | ast.If():
            return f"{'while' if isinstance(node, ast.While) else 'if'} {written(node.test)}"
        case ast.ExceptHandler():
            return f"except {written(node.type)}" if node.type else "except"
        case ast.match_case():
            return f"case {ast.unparse(node.pattern)}" + (f" if {written(node.guard)}" if node.guard else "")
        case ast.FunctionDef():
            return f"def {node.name}({ast.unparse(node.args)})"
    return ast.unparse(node).partition("\n")[0].removesuffix(":")


def line_range(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def has_lost_counts(statements: list[ast.stmt], code: CodeRun) -> bool:
    """Return whether the run was inside a loop or branch that has no count, as when a limit stops the sandbox."""
    if any(":" in key for key in code.counts):
        return False
    blocks = (node for node in walk(statements) if isinstance(node, ast.For | ast.While | ast.If))
    inner = {line for node in blocks for each in node.body if each.lineno > node.lineno for line in line_range(each)}
    return code.error_line in inner or any(int(key) in inner for key in code.counts)


def taken(side: str, count: int) -> str:
    return f"{side} ×{count:,}" if count else f"{side}: not taken"


def outcomes(program: str, code: CodeRun, statements: slice) -> Iterator[tuple[int, str, str]]:
    """Yield the line, heading and outcome of each loop and branch that the statements came to, in helpers too."""
    body, counts = read_program(program).body, code.counts
    if has_lost_counts(body[statements], code):
        return
    # A loop with no round has no count. It is listed if the step certainly came to it.
    last = min([code.error_line or math.inf, *(each.lineno for each in body[statements] if _may_leave(each))])
    reached = {each for each in body[statements] if each.lineno <= last and each.lineno != code.error_line}
    found = [node for node in walk(body) if isinstance(node, ast.For | ast.While | ast.If | ast.ExceptHandler)]
    for node in sorted(found, key=lambda node: node.lineno):
        entered, passed = counts.get(f"{node.lineno}:body", 0), counts.get(f"{node.lineno}:else", 0)
        if isinstance(node, ast.If):
            if entered or passed:
                yield node.lineno, heading(node), f"{taken('yes', entered)}, {taken('no', passed)}"
        elif entered or node in reached:
            name = "caught" if isinstance(node, ast.ExceptHandler) else "loop"
            yield node.lineno, heading(node), f"{name} ×{entered:,}"


def _may_leave(statement: ast.stmt) -> bool:
    """Return whether the statement holds anything that could end its step early."""
    return not isinstance(statement, ast.FunctionDef) and any(
        isinstance(node, ast.Return | ast.Raise) or VERB_EFFECTS.get(getattr(node, "id", "")) == "ends"
        for node in ast.walk(statement)
    )


def question_text(value: object) -> str:
    """Return what an interrupt's value asks."""
    return as_text(value.get("description", value) if isinstance(value, dict) else value)


def record_text(record: object) -> tuple[str, str] | None:
    """Return the label and text of a record that is only words, and None for any other."""
    match record:
        case trace.Planned():
            return "replan" if record.reason else "plan", f"{record.reason}\n{record.plan}".strip()
        case trace.Thought() | trace.Repair() | trace.Lesson() | trace.Learned() | trace.Compacted():
            return record.kind, record.text
        case trace.Routed():
            return "route", ": ".join(filter(None, [record.to, record.reason]))
        case trace.Judged():
            return "verdict", f"{record.label}. {record.feedback}"
        case trace.Started():
            return "task", record.task
        case trace.Finished():
            detail = "" if record.stop_reason == "done" else f"\n\n({record.stop_reason}: {record.stop_detail})"
            return "answer", record.answer + detail
    return None
