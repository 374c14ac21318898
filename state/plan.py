"""A plan as data, with its text forms: Python, JSON, YAML and ReWOO's `#E1 = Tool[input]`."""

from __future__ import annotations

import graphlib
import re
import warnings
from collections import Counter
from collections.abc import Callable, Container
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationError, field_validator, model_validator

from wayline.state.display import Displayed
from wayline.state.errors import PlanError, ReplyError
from wayline.state.literals import check_size, find_object, read_value, read_yaml, write_yaml
from wayline.state.programs.steps import as_program, function_name, plan_data
from wayline.state.programs.surroundings import Surroundings, read_function, read_text
from wayline.state.programs.text import comments_for, program_in, read_program
from wayline.state.references import STEP_ID, TASK, references, rename
from wayline.state.values import call_text, choices, clip, plain

MAX_STEPS = 5000
FORMAT = 2
"""The version of plan files. A plan that needs nothing newer is written as version 1."""

_HEADING = ("name", "description", "task", "approve", "tools", "check_answer")
"""What a program's text says of itself, and a plan file can overrule."""
_FILE_ORDER = ("version", "notes", *_HEADING, "inputs", "defaults", "program", "steps", "answer", "cut_off")

InputKind = Literal["text", "number", "any"]
StepKind = Literal["tool", "llm", "agent", "plan", "code"]


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Step(_Data):
    """One step. Give it exactly one of `tool`, `prompt` and `goal`."""

    id: str
    tool: str | None = None
    """A tool to call with `args`. Costs no model call."""
    args: dict[str, Any] = Field(default_factory=dict)
    prompt: str | None = None
    """A question for one model call, with no tools."""
    goal: str | None = None
    """A goal for a ReAct subgraph."""
    expand: bool = False
    """Give the goal a plan of its own."""
    agent: str | None = None
    """The specialist to hand the goal to: an agent among the tools."""
    after: list[str] = Field(default_factory=list)
    """Steps to wait for, besides those that this one refers to."""
    approve: bool = False
    """Calls of this step's tool wait for a person, as if it were in `approve=`."""
    again: bool = False
    """In a replan: make this call although the run has made it before."""
    code: str | None = None
    """Statements of the plan's `program`, for the sandbox. Its `args` are the variables that it starts with."""
    statements: list[int] = Field(default_factory=list)
    """Where those start and end among the program's statements."""
    line: int | None = None
    """Where the step starts in the program."""
    sets: str | None = None
    """The program's variable for a tool step's result."""
    types: Any = Field(default=None, repr=False)
    """In a program, the note of the types of the values that are written into `args`."""

    @field_validator("args")
    @classmethod
    def _plain_args(cls, args: dict[str, Any]) -> Any:
        return plain(args)

    @model_validator(mode="after")
    def _one_kind(self) -> Step:
        if not re.fullmatch(STEP_ID, self.id):
            raise ValueError(f"the id {self.id!r} must be letters, digits and _, such as E1")
        if sum(bool(x and x.strip()) for x in (self.tool, self.prompt, self.goal, self.code)) != 1:
            raise ValueError(f"step {self.id} needs exactly one of tool, prompt and goal")
        if self.args and not (self.tool or self.code):
            raise ValueError(f"step {self.id} has args, so it needs a tool")
        if (self.expand or self.agent) and not self.goal:
            raise ValueError(f"step {self.id} has expand or agent, so it needs a goal")
        return self

    @property
    def kind(self) -> StepKind:
        if self.code:
            return "code"
        if self.tool:
            return "tool"
        if self.prompt:
            return "llm"
        return "plan" if self.expand else "agent"

    def needs(self, ids: Container[str]) -> list[str]:
        """Return the steps that this one waits for: its references, then `after`."""
        return list(dict.fromkeys([*references([self.args, self.prompt, self.goal], ids), *self.after]))

    def renamed(self, new_ids: dict[str, str]) -> Step:
        """Return this step with its references, though not its own id, pointing at other steps."""
        changed = {field: rename(getattr(self, field), new_ids) for field in ("args", "prompt", "goal")}
        return self.model_copy(update={**changed, "after": [new_ids.get(id, id) for id in self.after]})

    def __str__(self) -> str:
        if self.tool:
            return call_text(self.tool, self.args)
        return f"{self.agent or self.kind}: {self.prompt or self.goal or self.code}"


class Plan(_Data, Displayed):
    """Steps that run as soon as their inputs are ready."""

    steps: list[Step]
    answer: str | None = None
    """The answer as a template, such as `#E3`. With it there is no solver call."""
    inputs: dict[str, InputKind] = Field(default_factory=dict)
    """Values that each run brings, by name. Steps refer to them as `#name`."""
    task: str | None = None
    """The wording of the tasks that the plan is for, such as `How warm is #city?`."""
    notes: list[str] = Field(default_factory=list)
    """For people: what `freeze` was unsure of."""
    cut_off: list[str] = Field(default_factory=list)
    """Steps that `parse` found begun but not finished. A plan with any does not run."""
    program: str | None = None
    """The Python that the steps were compiled from. They are compiled again once the tools are known."""
    defaults: dict[str, Any] = Field(default_factory=dict)
    """Values for the inputs that a run may leave out."""
    approve: list[str] = Field(default_factory=list)
    """Tools whose calls wait for a person, as if they were in `approve=`."""
    name: str | None = None
    """What a library of plans knows it by. For a function, its name."""
    description: str | None = None
    """What it does, for the model that chooses a plan. For a function, its docstring."""
    tools: dict[str, str] = Field(default_factory=dict)
    """The version of each tool that it was made with. A library sets it aside when one of them changes."""
    check_answer: bool = False
    """Let the solver answer if the program ignored a result, or went on after a failed write."""
    _surroundings: Surroundings = PrivateAttr(Surroundings())

    @property
    def surroundings(self) -> Surroundings:
        """What the program takes from the user's code. It is not stored, so only the user's own object has it."""
        return self._surroundings

    def surrounded_by(self, surroundings: Surroundings) -> Plan:
        plan = self.model_copy()
        plan._surroundings = surroundings  # noqa: SLF001
        return plan

    @classmethod
    def from_python(cls, program: str | Callable[..., Any]) -> Plan:
        """Compile a function, or a program's text: a body that sets `answer`, or one `def`. Nothing of it is run.

        Raises `PlanError` for what is not Python. `build_agent` checks the rest, once it knows the tools.
        """
        source, surroundings = (program, read_text(program)) if isinstance(program, str) else read_function(program)
        plan = cls.from_data({"program": source})
        refuse(plan.problems())
        return plan.surrounded_by(surroundings)

    def to_python(self) -> str:
        """Write this plan as a program, which `from_python` reads."""
        if self.program is not None:
            program = read_program(self.program)
            own = program.directives()
            added = comments_for({key: getattr(self, key) for key in own if getattr(self, key) != own[key]})
            return "\n".join([*added, program.named(function_name(self.name)) if self.name else self.program, ""])
        refuse(self.problems())
        return as_program(self.model_dump(), self.dependencies())

    @classmethod
    def parse(cls, text: str) -> Plan:
        """Read a plan from Python, JSON, YAML or ReWOO's text form (`#E1 = Tool[input]`).

        Raises `PlanError` for a plan that is unreadable or whose steps do not fit together. If the text
        form is cut off, the whole steps come back with a warning, and `cut_off` names the rest.
        """
        plan = cls.from_data(read_plan(text))
        if plan.cut_off:
            warnings.warn(f"The plan is cut off in step {', '.join(plan.cut_off)}, which is left out.", stacklevel=2)
        refuse(plan.model_copy(update={"cut_off": []}).problems())
        return plan.surrounded_by(read_text(plan.program)) if plan.program else plan

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Plan:
        """Make a plan from what JSON or YAML held. Steps without an id are numbered."""
        data = _lowered(data)
        if str(version := data.pop("version", FORMAT)).removesuffix(".0") not in map(str, range(1, FORMAT + 1)):
            raise PlanError(f"The plan has format version {version!r}, and this Wayline reads {FORMAT}. Upgrade it.")
        if isinstance(program := data.get("program"), str):
            compiled = plan_data(read_program(program), None)
            data = {**data, **compiled, **{key: data[key] for key in _HEADING if data.get(key)}}
        if isinstance(steps := data.get("steps"), list):
            if len(steps) > MAX_STEPS:
                raise PlanError(_too_long(len(steps)))
            data["steps"] = [_tidy(step, number) for number, step in enumerate(steps, 1)]
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise PlanError(f"The plan is not valid: {explain(error)}") from None

    def to_data(self) -> dict[str, Any]:
        """Return the data that a plan file holds."""
        if self.program is not None:
            own = read_program(self.program).heading()
            added = {key for key in _HEADING if getattr(self, key) != own[key]}
            return {"version": FORMAT, **self.model_dump(exclude_defaults=True, include={"program", "notes", *added})}
        data = self.model_dump(exclude_defaults=True)
        has_new_keys = data.keys() & {"defaults", *_HEADING} - {"task"}
        is_new = has_new_keys or "any" in self.inputs.values() or any(step.again for step in self.steps)
        return {"version": FORMAT if is_new else 1, **data}

    def to_yaml(self) -> str:
        """Write the text of a plan file, for a person to review and edit."""
        data = self.to_data()
        return write_yaml({key: data[key] for key in _FILE_ORDER if key in data})

    def dependencies(self) -> dict[str, list[str]]:
        """Return the steps that each step waits for."""
        ids = {step.id for step in self.steps}
        return {step.id: step.needs(ids) for step in self.steps}

    def problems(self) -> list[str]:
        """Return what is wrong with how the steps fit together."""
        if len(self.steps) > MAX_STEPS:
            return [_too_long(len(self.steps))]
        needs = self.dependencies()
        found = [f"Step {id} is cut off. Write it out in full." for id in self.cut_off]
        bad = [name for name in self.inputs if name in (TASK, *needs) or not re.fullmatch(rf"(?!E\d+$){STEP_ID}", name)]
        found += [f"An input cannot be named {name!r}. Use a plain word that is no step's id." for name in bad]
        if self.program is None:
            found += [
                f"Step {step.id} has code. Write the whole plan as a program." for step in self.steps if step.code
            ]
        counts = Counter(step.id for step in self.steps)
        found += [f"{n} steps have the id {id}. Give each its own." for id, n in counts.items() if n > 1]
        users = {f"Step {id}": ids for id, ids in needs.items()} | {"The answer": [*references(self.answer, needs)]}
        dangling = [(user, id) for user, ids in users.items() for id in ids if id not in needs]
        found += [f"{user} refers to {id}, which is not a step. {choices('', needs)}" for user, id in dangling[:10]]
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as error:
            found.append(f"The steps wait for each other in a cycle: {' -> '.join(error.args[1])}. Break it.")
        return found

    def __str__(self) -> str:
        return self.program or "\n".join(f"{step.id} = {step}" for step in self.steps)


def refuse(problems: list[str]) -> None:
    if problems:
        more = f" And {len(problems) - 10} more." if len(problems) > 10 else ""
        raise PlanError(f"The plan cannot run. {' '.join(problems[:10])}{more}")


def explain(error: ValidationError) -> str:
    """Write a pydantic error on one line."""
    found = [(".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors()[:6]]
    return "; ".join(f"{where}: {what}" if where else what for where, what in found) + "."


def _too_long(count: int) -> str:
    return f"The plan has {count:,} steps, and the limit is {MAX_STEPS:,}. Split it, or let one tool take a batch."


def _lowered(data: dict[str, Any]) -> dict[str, Any]:
    lowered = {key.strip().lower(): value for key, value in data.items()}
    return lowered if len(lowered) == len(data) else dict(data)


def _tidy(step: Any, number: int) -> Any:
    """Even out spellings that mean one thing: `#E1` or `1` as an id, one name for a list, null for absent."""
    if not isinstance(step, dict):
        return step
    step = {"id": number, **{key: value for key, value in _lowered(step).items() if value is not None}}
    after = step.get("after", [])
    return {**step, "id": _id(step["id"]), "after": [_id(id) for id in (after if isinstance(after, list) else [after])]}


def _id(value: Any) -> Any:
    text = str(value).removeprefix("#") if isinstance(value, str | int) else value
    return f"E{text}" if isinstance(text, str) and text.isdigit() else text


SOLE_INPUT = "input"
"""The name of an argument that was written without one. It goes to the tool's main parameter."""

_STEP = re.compile(r"(?<![\w#])#(E\d{1,9})[*`]{0,3}[ \t\u00a0]{0,9}[=＝]")
_CALL = re.compile(r"[ \t\u00a0*`]{0,9}([^\W\d][\w .-]{0,80})\[")
_BRACKET = re.compile(r"[\[\]]")
_STEP_LINE = re.compile(rf"^{_STEP.pattern}{_CALL.pattern}", re.M)
_LIKE_A_STEP = re.compile(
    r"(?<![\w#.])[^\W\d]\w{0,80}\[(?!-?\d{1,9}\])"  # a call, though not an index
    r"|(?<![\w#])(?:#\w{1,80}|E\d{1,9})[*` \t]{0,9}(?:[=＝]|[:：][ \t]{0,9}\w{1,80}\()"  # an id that is set
    r"|(?<![\w#])#(?P<mention>E\d{1,9})\b"
)
_STRUCTURED = re.compile(
    r"""^[ \t{]{0,80}["']?(?:steps|program)["']?[ \t]{0,9}:|\{\s{0,80}"steps"|\A\s*(?:\{|\[\s*\{|- id:)""", re.M | re.I
)
_YAML = re.compile(r"^(?:(?:steps|program)[ \t]{0,9}:|- )", re.M | re.I)
_FENCE = re.compile(r"^```.*$", re.M)


def is_steps(text: str) -> bool:
    """Whether a text looks like JSON, YAML or ReWOO's form, whole or not."""
    return bool(_STRUCTURED.search(text) or _STEP.search(text))


def read_plan(text: str) -> dict[str, Any]:
    """Read a plan's text as data, which `Plan.from_data` then checks."""
    try:
        check_size(text)
        text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        if (program := program_in(text)) is not None:
            if program.strip() == text.strip() and _STEP_LINE.search(text):  # to Python, such a step is a comment
                raise PlanError("The plan mixes Python with steps like #E1 = Tool[input]. Write it all in one form.")
            return {"program": program}
        body = parts[1] if len(parts := _FENCE.split(text)) == 3 and _STRUCTURED.search(parts[1]) else text
        if not _STRUCTURED.search(body):
            return _read_rewoo(text)
        if body.lstrip().startswith("["):
            data = read_value(body)
        else:
            data = read_yaml(body) if _YAML.search(body) else find_object(body)
    except ReplyError as error:
        raise PlanError(f"The plan cannot be read. {error}") from None
    if not isinstance(data, dict | list):
        raise PlanError('A plan is an object with a list of "steps".')
    return {"steps": data} if isinstance(data, list) else data


def _read_rewoo(text: str) -> dict[str, Any]:
    marks = list(_STEP.finditer(text))
    steps: list[dict[str, Any]] = []
    cut_off, calls, prose = [], set[str](), [text[: marks[0].start()]] if marks else []
    for mark, end in zip(marks, [*(m.start() for m in marks[1:]), len(text)], strict=False):
        call = _CALL.match(text, mark.end(), end)
        inside = _bracketed(text[call.end() : end], 0) if call else None
        if call is None or inside is None:
            cut_off.append(mark[1])
            continue
        prose.append(text[call.end() + len(inside) + 1 : end])
        name, argument = call[1].strip(), inside.strip()
        calls.add(f"{name}[{inside}]")
        if name.upper() == "LLM":
            steps.append({"id": mark[1], "prompt": unquote(argument)})
        else:
            steps.append({"id": mark[1], "tool": name, "args": bracket_arguments(argument)})
    if not steps:
        raise PlanError('The text holds no whole step. Write {"steps": [...]}, or lines like #E1 = Tool[input].')
    if not cut_off:  # such a plan does not run in any case
        _check_no_step_in("\n".join(prose), {*calls, *(mark[1] for mark in marks)})
    return {"steps": steps, "cut_off": cut_off}


def _check_no_step_in(prose: str, known: Container[str]) -> None:
    """Refuse what stands between a text plan's steps if it may be one more, since the rest would run without it.

    The prose may repeat what is `known`: the steps' own ids and calls.
    """
    position = 0
    while found := _LIKE_A_STEP.search(prose, position):
        said = found["mention"] or found[0]
        said += f"{_bracketed(prose, found.end())}]" if said.endswith("[") else ""
        position = found.start() + len(said)
        if said not in known:
            line = prose[: found.start()].rpartition("\n")[2] + prose[found.start() :].partition("\n")[0]
            raise PlanError(
                f"`{clip(line.strip(), 200)}` looks like a step, and cannot be read as one. "
                "Write each step as #E1 = Tool[input]. Other text may name only those steps and calls."
            )


def _bracketed(text: str, start: int) -> str | None:
    """Return the text from `start` to the `]` that matches a `[` just before. Quotes are prose, and need not pair."""
    depth = 1
    for mark in _BRACKET.finditer(text, start):
        depth += 1 if mark.group() == "[" else -1
        if depth == 0:
            return text[start : mark.start()]
    return None


def bracket_arguments(text: str, *, keep_quotes: bool = False) -> dict[str, Any]:
    """Read the arguments in `Tool[...]`: an object of named ones, or else one text."""
    if re.match(r"""\s*\{\s*["'}]""", text) and isinstance(value := read_value(text), dict):
        return value
    return {SOLE_INPUT: text if keep_quotes else unquote(text)} if text else {}


def unquote(text: str) -> str:
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" and text[0] not in text[1:-1]
    return text[1:-1] if quoted else text


def marked_for_approval(plan: Plan) -> set[str]:
    """Return the tools whose calls wait for a person because the plan or one of its steps says so."""
    return {*plan.approve, *(name for step in plan.steps if step.approve and (name := step.tool or step.agent))}
