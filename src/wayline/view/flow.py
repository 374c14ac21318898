"""A program as a diagram: calls and fixed code as boxes, loops as open boxes, and branches as labelled edges.

A run's counts say how often each body was entered. How often it came to the statements between follows from those.
"""

import ast
import itertools
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from wayline.engine.programs.verbs import VERBS
from wayline.state.plan import Plan, Step
from wayline.state.programs.text import bound_names, is_for_editors, loaded_names
from wayline.view.diagram import ENDED_BADLY, NOT_RUN, PARALLEL, Diagram, Edge, Shape, title
from wayline.view.listing import has_lost_counts, heading, line_range, taken
from wayline.view.progress import (
    Boxes,
    Exit,
    Progress,
    SideBySide,
    Site,
    Sites,
    Times,
    less,
    line_box,
    lines_of,
    status_of,
    times_of,
    total,
    with_times,
)

_MOST_BOXES = 120
_ENDINGS = (ast.Return, ast.Raise, ast.Break, ast.Continue)
_COMPOUND = (ast.If, ast.For, ast.While, ast.Try, ast.Match)


@dataclass
class _Loop:
    breaks: list[Times] = field(default_factory=list)
    continues: list[Exit] = field(default_factory=list)


class Flow:
    """`diagram` is the picture, and `not_run` has the lines that the run never came to."""

    def __init__(self, plan: Plan, progress: Progress | None = None, earlier: Container[str] | None = None) -> None:
        self.diagram = Diagram()
        self.not_run: set[int] = set()
        self._sites = Sites(plan, progress.tools if progress else ())
        pending = progress.pending if progress else {}
        if progress and not progress.statuses:  # it would be faint all over, as while it waits for approval
            progress = None
        self._plan, self._progress = plan, progress
        self._boxes = Boxes(self._sites, progress, earlier, pending)
        self._heading = partial(heading, written=self._boxes.source)
        self._into = self.diagram.shapes
        self._drawn = 0
        self._is_counted = False
        """Whether the counts are final for the statements at hand."""
        self._may_return = True
        self._stops = dict(progress.stopped_at) if progress else {}
        self._fatal = _functions_that_ended(self._sites, progress) if progress else set()
        self._left: list[Times] = []
        """How often each return, replan or failure so far left the program or the helper."""
        self._caught = 0
        """How many errors the `try`s around here caught. The counts do not say which statements raised them."""
        self._ruled_out: set[Edge] = set()
        self._loops: list[_Loop] = []
        self._callers: dict[str, list[Shape]] = {}
        self._program()
        self._helpers()

    def _program(self) -> None:
        body, plan = self._sites.program.body, self._plan
        start = Shape("start", "end", ", ".join(self._sites.program.inputs))
        exits = self._add(start, [], 1 if self._progress else None)
        code = {step.statements[0]: step for step in plan.steps if step.code and step.statements}
        index = 0
        while index < len(body):
            if self._drawn > _MOST_BOXES:
                exits, index = self._rest(body[index:], exits), len(body)
            elif step := code.get(index):
                exits, index = self._code_step(step, exits), step.statements[1]
            else:
                end = min([*(at for at in code if at > index), index + _MOST_BOXES, len(body)])
                exits, index = self._tool_steps(body[index:end], exits), end
        if exits:
            answers = plan.answer or "answer" in bound_names(body)
            times = 0 if self._has_stopped() else times_of(exits)
            self._add(Shape("answer" if answers else "end", "end", status=status_of(times)), exits, times)

    def _has_stopped(self) -> bool:
        progress = self._progress
        return progress is not None and any(progress.status(step.id) != "done" for step in self._plan.steps)

    def _tool_steps(self, statements: list[ast.stmt], exits: list[Exit]) -> list[Exit]:
        """Draw the tool steps. Those that do not wait for each other stand side by side."""
        shapes: dict[str, Shape] = {}
        waits: dict[str, set[str]] = {}
        for statement in statements:
            sites = [site for site in _flat(self._sites.within(statement)) if site.kind == "tools"]
            steps = [s for s in self._plan.steps if s.tool and s.line == statement.lineno and s.id not in shapes]
            for step, site in zip(steps, sites, strict=False):
                shape = self._boxes.step(step, site, self._boxes.source(statement if len(sites) == 1 else site.node))
                needs = [id for id in step.needs(shapes) if id in shapes]
                implied = {earlier for id in needs for earlier in waits[id]}
                self._add(shape, [_after(shapes[id]) for id in needs if id not in implied] or exits, None)
                shapes[step.id], waits[step.id] = shape, {*needs, *implied}
                if shape.status == NOT_RUN:
                    self.not_run.update(line_range(site.node))
        waited_for = set().union(*waits.values())
        return [_after(shape) for id, shape in shapes.items() if id not in waited_for] or exits

    def _code_step(self, step: Step, exits: list[Exit]) -> list[Exit]:
        statements = self._sites.program.body[slice(*step.statements)]
        if not self._progress:
            return self._block(statements, exits)
        status, code = self._progress.status(step.id), self._progress.code.get(step.id)
        times = 0 if status in ("skipped", NOT_RUN) else 1 if code else None
        if code and has_lost_counts(statements, code):
            times = None
        self._is_counted = times is not None
        self._may_return = status not in ENDED_BADLY and not (code and code.replan is not None)
        end = _end_of_run(statements, code.error_line if code else None)
        exits = self._block(statements[:end], with_times(exits, times))
        if exits and statements[end:]:
            exits = self._block(statements[end:], with_times(exits, 0))
        if status in ENDED_BADLY and not (code and code.error_line):
            self._add(Shape(status, "end", "at no one line", status, is_code=True), exits, None)
        if status == "running" or (status == "done" and self._may_return):
            return exits
        return with_times(exits, 0)

    def _helpers(self) -> None:
        """Draw each helper once, beside the program, with a dotted edge from each box that calls it."""
        self._may_return = True
        has_ended = self._progress is not None and "running" not in self._progress.statuses.values()
        boxes: dict[str, Shape] = {}
        while waiting := [name for name in self._callers if name not in boxes]:
            function = self._sites.helpers[waiting[0]]
            self._is_counted = has_ended and not self._ran_uncounted(function)
            times = 0 if all(caller.status == NOT_RUN for caller in self._callers[function.name]) else None
            box = line_box(function.lineno, "agent", heading(function), status_of(times))
            boxes[function.name] = box
            self._add(box, [], times)
            self._close(box, self._inside(box, function.body, times), "return")
        for name, box in boxes.items():
            inner = set(self.diagram.walk(box.inside))
            self.diagram.edges += [Edge(each, box, style="uses") for each in self._callers[name] if each not in inner]
        for name in self._sites.helpers.keys() - boxes.keys() if has_ended else ():
            self.not_run.update(line for line in line_range(self._sites.helpers[name]) if not self._calls_on(line))

    def _ran_uncounted(self, function: ast.FunctionDef) -> bool:
        """Return whether a helper made calls and has no count of a loop or a branch, as when it ran in `parallel`."""
        lines, counts = line_range(function), self._progress.counts if self._progress else {}
        has_blocks = any(isinstance(node, _COMPOUND) for node in ast.walk(function))
        is_counted = any(f"{line}:{side}" in counts for line in lines for side in ("body", "else"))
        return has_blocks and not is_counted and any(map(self._calls_on, lines))

    def _block(self, statements: list[ast.stmt], exits: list[Exit]) -> list[Exit]:
        shown = [statement for statement in statements if not self._is_hidden(statement)]
        for is_plain, group in itertools.groupby(shown, self._is_plain):
            run = list(group)
            for number, some in enumerate([run] if is_plain else ([each] for each in run)):
                if self._drawn > _MOST_BOXES:
                    return self._rest(shown[shown.index(run[number]) :], exits)
                if (times := times_of(exits)) == 0 and self._progress:
                    self.not_run.update(line for each in some for line in line_range(each))
                if is_plain:
                    exits = self._add(self._boxes.fixed(some, times), exits, times)
                else:
                    exits = self._statement(some[0], exits)
                if exits and not isinstance(some[0], _COMPOUND) and self._may_end_in(some):
                    self._left.append(None)
                    exits = with_times(exits, None if times == 1 else times_of(exits))
                if 0 < (times_of(exits) or 0) <= self._caught:
                    exits = with_times(exits, None)
        return exits

    def _may_end_in(self, statements: list[ast.stmt]) -> bool:
        """Return whether the statements call a function in which the step ended. No count says in which call."""
        own = [statement for statement in statements if not isinstance(statement, ast.FunctionDef)]
        return bool(self._fatal) and not self._fatal.isdisjoint(loaded_names(own))

    def _is_hidden(self, statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Expr):
            return isinstance(statement.value, ast.Constant)
        return is_for_editors(statement) or statement in self._sites.helpers.values()

    def _is_plain(self, statement: ast.stmt) -> bool:
        if isinstance(statement, _COMPOUND + _ENDINGS) or self._sites.is_replan(statement):
            return False
        is_marked = self._may_end_in([statement]) or any(line in self._stops for line in line_range(statement))
        return not is_marked and not self._sites.within(statement)

    def _statement(self, statement: ast.stmt, exits: list[Exit]) -> list[Exit]:
        match statement:
            case ast.If():
                return self._branch(statement, exits)
            case ast.For() | ast.While():
                return self._loop(statement, exits)
            case ast.Try():
                return self._try(statement, exits)
            case ast.Match():
                return self._match(statement, exits)
        if isinstance(statement, _ENDINGS) or self._sites.is_replan(statement):
            return self._ending(statement, exits)
        times, before = times_of(exits), len(self._into)
        if calls := self._sites.within(statement):
            exits = self._calls(calls, exits, self._boxes.source(statement))
        else:
            exits = self._add(self._boxes.fixed([statement], times), exits, times)
        if isinstance(statement, ast.FunctionDef):  # it failed later, when it was called
            self._failing(line_range(statement), self._into[before:], [])
            return exits
        if times == 1 and self._may_end_in([statement]):
            self._into[-1].status = self._into[-1].status.replace("done", "")
        return self._failing(line_range(statement), self._into[before:], exits)

    def _calls(self, calls: list[Site | SideBySide], exits: list[Exit], whole: str = "") -> list[Exit]:
        """Draw a box for each call. The last shows the `whole` statement, and any other its own call."""
        times = times_of(exits)
        for call in calls:
            text = whole if whole and call is calls[-1] else self._boxes.source(call.node)
            if isinstance(call, SideBySide):
                box = line_box(call.node.lineno, "block", PARALLEL, status_of(times))
                exits = self._add(box, exits, times)
                outer, self._into = self._into, box.inside
                for lane in call.lanes:
                    self._calls(lane, [Exit(None, times)], text if len(call.lanes) == 1 else "")
                self._into = outer
                if all(shape.status == NOT_RUN for shape in box.inside):
                    box.status = NOT_RUN
                continue
            shape = self._boxes.call(call, text, times, self._is_counted)
            exits = self._add(shape, exits, times)
            if shape.status == "failed" and times and call.line not in self._stops:  # a caller caught the error
                exits = with_times(exits, None)
            if call.kind == "helper":
                self._callers.setdefault(call.name, []).append(shape)
        return exits

    def _head(self, statement: ast.stmt, subject: ast.expr, exits: list[Exit]) -> list[Exit]:
        """Draw the first line of an `if` or a `match`. If it makes a call, that call's box stands for it."""
        times, before, text = times_of(exits), len(self._into), self._heading(statement)
        calls = self._sites.within(subject)
        if len(calls) == 1 and isinstance(calls[0], Site):
            exits = self._calls(calls, exits, text)
        else:
            shape = line_box(statement.lineno, "fixed", text, status_of(times))
            exits = self._add(shape, self._calls(calls, exits), times)
        return self._failing(range(statement.lineno, line_range(subject).stop), self._into[before:], exits)

    def _branch(self, statement: ast.If, exits: list[Exit]) -> list[Exit]:
        counts = [self._count(statement, side, times_of(exits)) for side in ("body", "else")]
        if self._is_counted and not any(line in self._stops for line in line_range(statement.test)):
            exits = with_times(exits, total(counts))
        test = self._head(statement, statement.test, exits)[0].start
        found = []
        for side, count, block in zip(("yes", "no"), counts, (statement.body, statement.orelse), strict=True):
            label = taken(side, count or 0) if any(counts) else side
            found += self._block(block, [Exit(test, count, label, any(counts) and not count)])
        return found

    def _match(self, statement: ast.Match, exits: list[Exit]) -> list[Exit]:
        (head,) = self._head(statement, statement.subject, exits)
        times = 0 if head.times == 0 else None
        found = []
        for case in statement.cases:
            found += self._block(case.body, [Exit(head.start, times, self._heading(case))])
        last = statement.cases[-1]
        catches_all = isinstance(last.pattern, ast.MatchAs) and not last.pattern.pattern and not last.guard
        return found if catches_all else [*found, Exit(head.start, times, "no case")]

    def _loop(self, statement: ast.For | ast.While, exits: list[Exit]) -> list[Exit]:
        head = statement.iter if isinstance(statement, ast.For) else statement.test
        calls = self._sites.within(head)
        times = times_of(exits)
        rounds = self._count(statement, "body", times)
        name = "loop" if rounds is None or times == 0 else f"loop ×{rounds:,}"
        box = line_box(statement.lineno, "block", self._heading(statement), status_of(rounds or times), name)
        exits = self._add(box, self._calls(calls, exits) if isinstance(statement, ast.For) else exits, times)
        left = len(self._left)
        self._failing(range(statement.lineno, line_range(head).stop), [box], exits)
        self._loops.append(loop := _Loop())
        ends = self._inside(box, statement.body, rounds, calls if isinstance(statement, ast.While) else [])
        self._close(box, [*ends, *self._loops.pop().continues], "next")
        times = less(times, total(self._left[left:]))
        if not statement.orelse:
            return [Exit(box, times)]
        breaks = total(loop.breaks)
        broken = [Exit(box, breaks, "break")] if loop.breaks else []
        return [*self._block(statement.orelse, [Exit(box, less(times, breaks), "else")]), *broken]

    def _try(self, statement: ast.Try, exits: list[Exit]) -> list[Exit]:
        times = times_of(exits)
        caught = [self._count(handler, "body", times) for handler in statement.handlers]
        box = line_box(statement.lineno, "block", "try", status_of(times))
        self._add(box, exits, times)
        outer, self._caught = self._caught, self._caught + (total(caught) or 0)
        ends = self._inside(box, statement.body, times)
        self._caught = outer
        self._close(box, ends, "end try")
        passed = 0 if less(times, total(caught)) == 0 else times_of(ends)
        if passed and any(caught):
            passed = None
        exits = (
            self._block(statement.orelse, [Exit(box, passed, "no error" if statement.handlers else "")]) if ends else []
        )
        for handler, count in zip(statement.handlers, caught, strict=True):
            label = self._heading(handler)
            label = taken(label, count) if count is not None and times != 0 else label
            exits += self._block(handler.body, [Exit(box, count, label, count == 0 and times != 0)])
        if not statement.finalbody:
            return exits
        after = self._block(statement.finalbody, with_times(exits or [Exit(box, times)], times))
        return with_times(after, times_of(exits)) if exits else []

    def _ending(self, statement: ast.stmt, exits: list[Exit]) -> list[Exit]:
        if isinstance(statement, ast.Continue) and self._loops:
            self._loops[-1].continues += [replace(exit, label=exit.label or "continue") for exit in exits]
            return []
        is_replan, before = self._sites.is_replan(statement), len(self._into)
        exits = self._calls(self._sites.within(statement), exits)
        times = times_of(exits)
        fails_here = any(line in self._stops for line in line_range(statement))
        if isinstance(statement, ast.Return) and not (is_replan or fails_here or self._may_return):
            times = 0
            self.not_run.update(line for line in line_range(statement) if not self._calls_on(line))
        word, _, rest = self._boxes.source(statement).partition(" ")
        shape = line_box(statement.lineno, "end", rest, status_of(times), word)
        if is_replan:
            shape.label, shape.note = f"line {statement.lineno}", self._boxes.source(statement)
            shape.status = "replan" if times else shape.status
        self._add(shape, exits, times)
        if isinstance(statement, ast.Break) and self._loops:
            self._loops[-1].breaks.append(times)
        elif not isinstance(statement, ast.Raise) and not fails_here:
            self._left.append(times)
        self._failing(line_range(statement), self._into[before:], [])
        return []

    def _failing(self, lines: range, shapes: list[Shape], exits: list[Exit]) -> list[Exit]:
        """If the step ended on one of these lines, mark the box that it ended in."""
        if (line := next((line for line in lines if line in self._stops), None)) is None:
            return exits
        status = self._stops.pop(line)
        ran = [shape for shape in shapes if shape.status != NOT_RUN] or shapes[:1]
        shape = next((shape for shape in ran if shape.status == "failed"), ran[-1])
        shape.status = status
        if not shape.label.endswith(status):
            shape.label = title(shape.label, status)
        for edge in self.diagram.edges:
            if edge.end is shape and edge.start.status != NOT_RUN and edge not in self._ruled_out:
                edge.is_faint = False
        self.not_run.difference_update(lines)
        self._left.append(1)
        return [replace(exit, times=less(exit.times, 1)) for exit in exits]

    def _inside(
        self, box: Shape, statements: list[ast.stmt], times: Times, first: Iterable[Site | SideBySide] = ()
    ) -> list[Exit]:
        outer, self._into = self._into, box.inside
        exits = self._block(statements, self._calls(list(first), [Exit(None, times)]))
        self._into = outer
        return exits

    def _close(self, box: Shape, exits: list[Exit], word: str) -> None:
        """Give a branch that leads nowhere else in an open box something to end at."""
        if not box.inside or any(exit.label for exit in exits):
            outer, self._into = self._into, box.inside
            self._add(Shape(word, "end", status=NOT_RUN if times_of(exits) == 0 else ""), exits, None)
            self._into = outer

    def _rest(self, statements: list[ast.stmt], exits: list[Exit]) -> list[Exit]:
        lines = lines_of(statements[0].lineno, line_range(statements[-1])[-1])
        return self._add(Shape(lines, "fixed", "too many to draw"), exits, None)

    def _add(self, shape: Shape, exits: list[Exit], times: Times) -> list[Exit]:
        self._into.append(shape)
        self._drawn += 1
        for exit in exits:
            if exit.start:
                is_faint = exit.times == 0 or times == 0 or (shape.status == NOT_RUN and not exit.label)
                style = "choice" if exit.label else "plain"
                self.diagram.edges.append(Edge(exit.start, shape, exit.label, style, is_faint))
                self._ruled_out.update(self.diagram.edges[-1:] if exit.is_ruled_out else ())
        return [Exit(shape, times)]

    def _count(self, node: ast.stmt | ast.ExceptHandler, side: str, times: Times) -> Times:
        if self._progress and self._is_counted:
            return self._progress.counts[f"{node.lineno}:{side}"]
        return 0 if times == 0 else None

    def _calls_on(self, line: int) -> int:
        return self._progress.calls_on(line) if self._progress else 0


def _functions_that_ended(sites: Sites, progress: Progress) -> set[str]:
    """Return the functions in which a step may have failed or asked for a new plan, and those that call them."""
    replanned = any(code.replan is not None for code in progress.code.values())
    functions = sites.with_callers(
        name
        for name, function in sites.functions.items()
        if any(line in line_range(function) for line in progress.stopped_at)
        or (replanned and "ends" in sites.names.effects_in(function.body))
    )
    return functions | {name for name, verb in VERBS.items() if replanned and verb.effect == "ends"}


def _end_of_run(statements: list[ast.stmt], error_line: int | None) -> int:
    """Return the index of the first statement that the error certainly kept from running."""
    own = ((n, each) for n, each in enumerate(statements, 1) if not isinstance(each, ast.FunctionDef))
    return max((n for n, each in own if error_line in line_range(each)), default=len(statements))


def _after(step: Shape) -> Exit:
    return Exit(step, 1 if step.status == "done" else None if step.status in ("", "running") else 0)


def _flat(calls: list[Site | SideBySide]) -> list[Site]:
    return [
        site
        for call in calls
        for site in ([call] if isinstance(call, Site) else _flat([each for lane in call.lanes for each in lane]))
    ]
