"""Ask for approvals at the terminal."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from langgraph.types import Interrupt

from wayline.cli.printing import Printer
from wayline.engine.run.journal import check_answer
from wayline.reading import read_text
from wayline.state.errors import ResumeError
from wayline.state.plan import Plan
from wayline.state.values import as_text
from wayline.view.listing import numbered
from wayline.view.sites import Sites


def ask_person(questions: Sequence[Interrupt], printer: Printer) -> dict[str, Any]:
    """Ask each question, and return the decisions by interrupt id. When input ends, the rest stay pending."""
    decisions: dict[str, Any] = {}
    for number, question in enumerate(questions, 1):
        _show(question.value, f"[{number}/{len(questions)}]", printer)
    try:
        for number, question in enumerate(questions, 1):
            while question.id not in decisions:
                try:
                    decision = _decision(question.value, f"[{number}/{len(questions)}]")
                    check_answer(question.id, decision, question.response_schema)
                    decisions[question.id] = decision
                except (ValueError, OSError, ResumeError) as error:
                    printer.question(str(error))
    except EOFError:
        print(file=sys.stderr)
    return decisions


def _show(question: Any, label: str, printer: Printer) -> None:
    """A program that waits for approval gets line numbers, and a list of what it can call."""
    value = question if isinstance(question, dict) else {}
    text = "\n".join(filter(None, [value.get("error"), value.get("description") or as_text(question)]))
    data = value.get("plan") if value.get("type") == "plan_approval" else None
    program = data.get("program") if isinstance(data, dict) else None
    if not isinstance(program, str) or f"\n{program}" not in text:
        printer.question(f"{label} {text}")
        return
    before, _, after = text.partition(f"\n{program}")
    plan = Plan.from_data({"program": program})
    printer.question(f"{label} {before}")
    printer.program(numbered(plan))
    if rest := "\n".join(filter(None, [_calls(plan), after.strip()])):
        printer.question(rest)


def _calls(plan: Plan) -> str:
    lines: dict[str, set[int]] = {}
    for site in sorted(Sites(plan).all, key=lambda site: site.line):
        lines.setdefault(site.name, set()).add(site.line)
    named = [
        f"{name} (line{'s' if len(at) > 1 else ''} {', '.join(map(str, sorted(at)))})" for name, at in lines.items()
    ]
    return f"Its calls include {', '.join(named)}." if named else ""


def _decision(question: Any, label: str) -> str | dict[str, Any]:
    kind = question.get("type") if isinstance(question, dict) else None
    if kind not in ("tool_approval", "plan_approval"):
        return _read(f"{label} Your answer")
    is_call = kind == "tool_approval"
    respond = ", re(s)pond" if is_call else ""
    match _read(f"{label} (a)pprove, (e)dit, (r)eject{respond}").lower():
        case "a" | "approve" | "y" | "yes":
            return {"type": "approve"}
        case "r" | "reject" | "n" | "no":
            return {"type": "reject", "message": _read("Why (optional)", is_optional=True)}
        case "s" | "respond" if is_call:
            return {"type": "respond", "message": _read("The result to give the model")}
        case "e" | "edit" if is_call:
            changes = json.loads(_read("Arguments to change, as JSON"))
            if isinstance(changes, dict):
                return {
                    "type": "edit",
                    "edited_action": {"name": question["name"], "args": {**question["args"], **changes}},
                }
            raise ValueError('Give an object, such as {"amount": 5}.')
        case "e" | "edit":
            plan = _read("The new plan, as JSON or the name of a .py, .yaml or .json file")
            return {
                "type": "edit",
                "plan": plan if plan.startswith(("{", "#")) else read_text(plan),
            }
    raise ValueError("Type one of the letters in parentheses.")


def _read(prompt: str, *, is_optional: bool = False) -> str:
    print(f"{prompt}: ", end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()) and not is_optional:
        raise EOFError
    return line.strip()
