"""Put a paused run's approvals and questions to the person at the terminal."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from wayline.cli.answers import hint, read_answer
from wayline.cli.keyboard import Keyboard, Overtaken
from wayline.cli.terminal import Printer, printable
from wayline.engine.run import clock
from wayline.engine.run.answers import check_answer
from wayline.reading import read_text
from wayline.state.errors import AuthorError
from wayline.state.plan import Plan
from wayline.view.forms import Form
from wayline.view.listing import numbered
from wayline.view.progress import Sites
from wayline.view.waits import Pause


def ask_person(
    questions: Sequence[Pause], printer: Printer, keyboard: Keyboard, is_overtaken: Callable[[], bool]
) -> dict[str, Any]:
    """Ask each question, and return the decisions by interrupt id. When input ends, the rest stay pending.

    It returns at once with a decision that has a deadline, which could pass while the next question is open.
    """
    decisions: dict[str, Any] = {}
    labelled = {f"[{number}/{len(questions)}]": each for number, each in enumerate(questions, 1)}
    for label, question in labelled.items():
        printer.question(f"{label} {_shown(question)}")
    try:
        for label, question in labelled.items():
            read = partial(keyboard.read, question.id, label, is_overtaken=is_overtaken)
            decisions[question.id] = _ask(question, read, printer)
            if question.until is not None:
                break
    except (EOFError, Overtaken):
        print(file=sys.stderr)
    for label, question in labelled.items():
        if question.until is not None and question.until <= clock.now():
            printer.question(f"{label} It has expired, so no answer is taken.")
            decisions.pop(question.id, None)
    return decisions


def _ask(question: Pause, read: Callable[[str], str], printer: Printer) -> Any:
    """Ask until the answer is valid."""
    while True:
        try:
            if question.type == "question":
                return read_answer(read(printable(f"Answer with {hint(Form.of(question.schema))}")), question.schema)
            decision = _decision(question.value, read) if question.is_approval else read("Your answer")
            check_answer(question.id, decision, question.schema)
        except (ValueError, OSError, AuthorError) as error:
            printer.question(str(error))
        else:
            return decision


def _shown(question: Pause) -> str:
    """Return a question's text. A program that waits for approval gets line numbers, and a list of what it calls."""
    text, value = question.text(clock.now()), question.value
    match value:
        case {"type": "plan_approval", "plan": {"program": str(program)}}:
            plan = Plan.from_data({"program": program})
            text = text.replace(f"\n{program}", f"\n{numbered(plan)}\n{_calls(plan)}".rstrip(), 1)
    return f"{value['error']}\n{text}" if isinstance(value, dict) and value.get("error") else text


def _calls(plan: Plan) -> str:
    lines: dict[str, set[int]] = {}
    for site in sorted(Sites(plan).all, key=lambda site: site.line):
        lines.setdefault(site.name, set()).add(site.line)
    named = [
        f"{name} (line{'s' if len(at) > 1 else ''} {', '.join(map(str, sorted(at)))})" for name, at in lines.items()
    ]
    return f"Its calls include {', '.join(named)}." if named else ""


def _decision(question: dict[str, Any], read: Callable[[str], str]) -> dict[str, Any]:
    is_call = question["type"] == "tool_approval"
    respond = ", re(s)pond" if is_call else ""
    match read(f"(a)pprove, (e)dit, (r)eject{respond}").lower():
        case "a" | "approve" | "y" | "yes":
            return {"type": "approve"}
        case "r" | "reject" | "n" | "no":
            with suppress(EOFError, Overtaken):
                return {"type": "reject", "message": read("Why (optional)")}
            return {"type": "reject", "message": ""}
        case "s" | "respond" if is_call:
            return {"type": "respond", "message": read("The result to give the model")}
        case "e" | "edit" if is_call:
            changes = json.loads(read("Arguments to change, as JSON"))
            if isinstance(changes, dict):
                return {
                    "type": "edit",
                    "edited_action": {"name": question["name"], "args": {**question["args"], **changes}},
                }
            raise ValueError('Give an object, such as {"amount": 5}.')
        case "e" | "edit":
            plan = read("The new plan, as JSON or the name of a .py, .yaml or .json file")
            return {
                "type": "edit",
                "plan": plan if plan.startswith(("{", "#")) else read_text(plan),
            }
    raise ValueError("Type one of the letters in parentheses.")
