"""How far a run got with a plan: by step, by each place where a program calls something, and as that place's box."""

import ast
import builtins
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from wayline.engine.plans.replanning import work_of
from wayline.engine.programs.verbs import VERBS
from wayline.state import trace
from wayline.state.plan import Plan, Step
from wayline.state.programs.text import Names, ToolOutline, dotted, loaded_names, read_program, walk
from wayline.state.references import TASK
from wayline.view.diagram import ENDED_BADLY, NOT_RUN, Shape, title
from wayline.view.waits import VERB_OF, Pause, status_of_call, tally


@dataclass
class Progress:
    plan: Plan
    reason: str = ""
    statuses: dict[str, str] = field(default_factory=dict)
    code: dict[str, trace.CodeRun] = field(default_factory=dict)
    """What each code step left behind, once it has ended."""
    calls: Counter[tuple[int, str]] = field(default_factory=Counter)
    """The calls that code steps made, by line and tool. Unlike `counts`, they are known while a step runs."""
    failures: dict[tuple[int, str], Counter[str]] = field(default_factory=dict)
    """The statuses of those that did not succeed."""
    counts: Counter[str] = field(default_factory=Counter)
    """The counts of all code steps together, since a helper may be defined in one and called in another."""
    stopped_at: dict[int, str] = field(default_factory=dict)
    """For a line at which a step ended badly, the step's status."""
    waits: dict[int, list[trace.Waited]] = field(default_factory=dict)
    """The waits that have ended, by line."""
    pending: dict[int, list[Pause]] = field(default_factory=dict)
    """Those that have not."""
    tools: set[str] = field(default_factory=set)
    """The names that the run shows to be tools', also where a verb has the same name."""
    _expired: dict[str, bool] = field(default_factory=dict)
    """By step, whether the last of its calls that was rejected had in fact expired."""
    _lines: dict[tuple[tuple[str, ...], str], int] = field(default_factory=dict)

    def add_step(self, record: trace.StepStarted | trace.StepResult) -> None:
        id = record.step.id
        self.statuses[id] = record.status if isinstance(record, trace.StepResult) else "running"
        if not isinstance(record, trace.StepResult):
            return
        if record.status == "rejected" and self._expired.get(id):
            self.statuses[id] = "expired"
        if record.code and id not in self.code:
            self.code[id] = record.code
            self.counts.update(record.code.counts)
        line = record.code.error_line if record.code else record.step.line if record.step.tool else None
        if line and record.status in ENDED_BADLY:
            self.stopped_at[line] = self.statuses[id]

    def add_call(self, record: trace.Call | trace.Observation) -> None:
        key = record.path, record.id
        self.tools.add(record.tool)
        if isinstance(record, trace.Observation) and record.status == "rejected":
            self._expired[record.path[-1]] = record.has_expired
        if isinstance(record, trace.Call):
            if record.line and key not in self._lines:
                self._lines[key] = record.line
                self.calls[record.line, record.tool] += 1
        elif record.status != "done" and (line := self._lines.get(key)):
            self.failures.setdefault((line, record.tool), Counter())[status_of_call(record)] += 1

    def status(self, id: str) -> str:
        return self.statuses.get(id, NOT_RUN)

    def calls_on(self, line: int) -> int:
        """Count a line's calls of tools and verbs."""
        made = (count for (at, _), count in self.calls.items() if at == line)
        return self.counts[str(line)] or sum(made) + self.waits_on(line)

    def waits_on(self, line: int, verb: str | None = None) -> int:
        """Count a line's waits, ended or not: all of them, or those of one verb."""
        waits: list[trace.Waited | Pause] = [*self.waits.get(line, ()), *self.pending.get(line, ())]
        return sum(verb in (None, VERB_OF[each.type]) for each in waits)


def is_same(one: Step, other: Step) -> bool:
    return work_of(one) == work_of(other)


def step_marks(old: Plan, new: Plan) -> dict[str, str]:
    return {step.id: "kept" if any(is_same(step, other) for other in old.steps) else "new" for step in new.steps}


def calls_in(plan: Plan) -> set[str]:
    """Return each call as Python, written the same way whatever its spacing and quotes."""
    if plan.program is not None:
        return {ast.unparse(site.node) for site in Sites(plan).all}
    return {
        f"{s.tool}({', '.join(f'{name}={value!r}' for name, value in s.args.items())})" for s in plan.steps if s.tool
    }


def dropped(old: Progress, new: Plan) -> list[str]:
    """List what the old plan had and the new one lacks. A program goes on from the last, so calls that ran are kept."""
    if old.plan.program is None:
        return [f"Dropped {s.id} = {s}" for s in old.plan.steps if not any(is_same(s, other) for other in new.steps)]
    kept = calls_in(new)
    done = {step.line for step in old.plan.steps if step.tool and old.status(step.id) == "done"}
    return [
        f"Dropped line {site.line}: {text}"
        for site in sorted(Sites(old.plan).all, key=lambda site: site.line)
        if (text := ast.unparse(site.node)) not in kept
        and (site.line in old.stopped_at or not (site.line in done or old.calls_on(site.line)))
    ]


@dataclass(frozen=True)
class Site:
    node: ast.expr
    name: str
    kind: str
    """`tools`, `model`, `agent`, `wait` or `helper`."""

    @property
    def line(self) -> int:
        return self.node.lineno

    @property
    def subject(self) -> str | None:
        """The event's name or the question, if a wait has it as a literal."""
        match self.node:
            case ast.Call(args=[ast.Constant(value=str(text)), *_]) if self.name != "sleep":
                return text
        return None


@dataclass(frozen=True)
class SideBySide:
    """A `parallel(...)`, with the calls of each argument."""

    node: ast.Call
    lanes: list[list["Site | SideBySide"]]


class Sites:
    """A plan does not hold its tools, so they are told from its steps, from `called`, and from unbound names."""

    def __init__(self, plan: Plan, called: Iterable[str] = ()) -> None:
        self.program = read_program(plan.program or "")
        body = self.program.body
        given = [TASK, *self.program.inputs, *(name for step in plan.steps if step.code for name in step.args)]
        known = [*_likely_tools(body, Names(body, given, None)), *(s.tool for s in plan.steps if s.tool), *called]
        self.names = Names(body, given, {name: ToolOutline(name) for name in known})
        self.functions = {node.name: node for node in walk(body) if isinstance(node, ast.FunctionDef)}
        calling = self.with_callers(
            name
            for name, function in self.functions.items()
            if self.names.tools_in(function.body) or self.names.effects_in(function.body) - {"groups"}
        )
        self.helpers = {name: function for name, function in self.functions.items() if name in calling}
        """The program's own functions that make calls, themselves or through each other."""
        self.all = [site for node in walk(body) if (site := self._site(node)) and site.kind != "helper"]
        self.on_line: dict[int, list[Site]] = {}
        for site in self.all:
            self.on_line.setdefault(site.line, []).append(site)

    def may_make(self, site: Site, wait: trace.Waited | Pause) -> bool:
        """Return whether a wait on the site's line may be the site's. Literal names tell a line's waits apart."""
        if site.kind != "wait" or site.name != VERB_OF[wait.type]:
            return False
        others = {each.subject for each in self.on_line.get(site.line, ()) if each.name == site.name}
        return site.subject == wait.name or (site.subject is None and wait.name not in others)

    def within(self, node: ast.AST) -> list[Site | SideBySide]:
        """Return the calls in a simple statement or an expression, in the order in which Python makes them."""
        if isinstance(node, ast.Call) and self.names.effect(node.func) == "groups":
            lanes = [lane for arg in node.args if (lane := self.within(arg))]
            return [SideBySide(node, lanes)] if lanes else []
        found = [each for child in _in_order(node) for each in self.within(child)]
        if isinstance(node, ast.Call):
            found += [site for value in _passed(node) if (site := self._named(value, value))]
            found += filter(None, [self._named(node, node.func)])
        return found

    def is_replan(self, statement: ast.stmt) -> bool:
        call = statement.value if isinstance(statement, ast.Expr | ast.Return | ast.Assign) else None
        return isinstance(call, ast.Call) and self.names.effect(call.func) == "ends"

    def _site(self, node: ast.AST) -> Site | None:
        if isinstance(node, ast.Call):
            return self._named(node, node.func) or next(filter(None, (self._named(v, v) for v in _passed(node))), None)
        return None

    def _named(self, node: ast.expr, callee: ast.expr) -> Site | None:
        name = dotted(callee) or ""
        if name in self.helpers:
            return Site(node, name, "helper")
        if tool := (self.names.tool_as_value(callee) if node is callee else self.names.tool(callee)):
            return Site(node, tool.name, "tools")
        kind = VERBS[name].drawn_as if self.names.verb(callee) else None
        return Site(node, name, kind) if kind else None

    def with_callers(self, names: Iterable[str]) -> set[str]:
        """Return the named functions of the program, and those that call them, directly or through others."""
        found = set(names)
        uses = {name: loaded_names(function.body) for name, function in self.functions.items()} if found else {}
        while more := {name for name in uses.keys() - found if uses[name] & found}:
            found |= more
        return found


def _likely_tools(body: list[ast.stmt], names: Names) -> Iterator[str]:
    for node in walk(body):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(func=ast.Name(id=callee))) if name == callee:
                if (name not in VERBS or VERBS[name].wait) and not hasattr(builtins, name):
                    yield name
            case ast.Call():
                yield from (tool.name for value in (node.func, *_passed(node)) if (tool := names.tool(value)))


def _passed(call: ast.Call) -> list[ast.expr]:
    """Arguments that may be functions, as in `map(price, items)`."""
    return [value for value in (*call.args, *(each.value for each in call.keywords)) if dotted(value)]


def _in_order(node: ast.AST) -> Iterable[ast.AST]:
    match node:
        case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
            return [*node.generators, node.elt]
        case ast.DictComp():
            return [*node.generators, node.key, node.value]
        case ast.Assign():
            return [node.value, *node.targets]
    return ast.iter_child_nodes(node)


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
    def __init__(
        self,
        sites: Sites,
        progress: Progress | None,
        earlier: Container[str] | None,
        pending: Mapping[int, Sequence[Pause]],
    ) -> None:
        """`earlier` has the calls of the plan before this one, if there was one."""
        self.sites, self.progress, self.earlier, self._pending = sites, progress, earlier, pending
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
        if site.kind == "wait" and (box := self._wait(site, text)):
            return box
        count, is_own = self._count(site, times)
        name = f"{site.name} ×{count:,}{'' if is_own else ' on this line'}" if count else site.name
        failures = self.progress.failures.get((site.line, site.name), Counter()) if self.progress else Counter()
        said = [f"{number:,} {status}" for status, number in failures.items()]
        status = status_of(count if count or is_counted or times == 0 else None)
        if count and is_own and sum(failures.values()) >= count:
            status, said = "failed", list(failures) if len(failures) == 1 else said
        return line_box(site.line, site.kind, text, status, name, self._mark(site), *said)

    def _wait(self, site: Site, text: str) -> Shape | None:
        """Make the box of a wait that the run has come to, which says how it ended or until when it waits."""
        on_line = self.progress.waits.get(site.line, ()) if self.progress else ()
        ended = [each for each in on_line if self.sites.may_make(site, each)]
        pending = [each for each in self._pending.get(site.line, ()) if self.sites.may_make(site, each)]
        if not (count := len(ended) + len(pending)):
            return None
        alike = [each for each in self.sites.on_line.get(site.line, ()) if each.name == site.name]
        shared = " on this line" if sum(each.subject == site.subject for each in alike) > 1 else ""
        name = f"{site.name} ×{count:,}{shared}" if count > 1 or shared else site.name
        box = line_box(site.line, "wait", text, "paused" if pending else "done", name, self._mark(site))
        return replace(box, label="\n".join([box.label, *tally(ended, pending)]))

    def _count(self, site: Site, times: Times) -> tuple[int, bool]:
        """Return the number of a site's calls, and whether they are its own or are shared with others on its line."""
        if not self.progress:
            return 0, True
        beside, count = self.sites.on_line.get(site.line, []), self.progress.calls_on(site.line)
        names, sharing = Counter(each.name for each in beside), len(beside)
        if site.kind == "wait" and self.progress.waits_on(site.line, site.name):
            return 0, True  # they were other sites'
        if len(names) > 1:
            by_tool = {each.name: self.progress.calls[site.line, each.name] for each in beside if each.kind == "tools"}
            by_tool |= {
                each.name: self.progress.waits_on(site.line, each.name) for each in beside if each.kind == "wait"
            }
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
