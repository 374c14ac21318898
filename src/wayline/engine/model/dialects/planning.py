"""Ask for a plan, as a Python program or as JSON steps, or for a choice among saved plans."""

import json
import re
from collections.abc import Container
from dataclasses import replace
from functools import partial
from typing import Any

from wayline.engine.model.briefing import briefed, briefing, paragraphs, printed, report, variables_text
from wayline.engine.model.dialects.asking import Choice, ChoiceRequest, PlanRequest
from wayline.engine.model.dialects.examples import GOAL_PLANS, TOOL_PLANS
from wayline.engine.model.prompts import Examples, as_turns
from wayline.engine.model.reply import CUT_OFF, Reply
from wayline.engine.model.request import Offer, Request
from wayline.engine.model.setup import Setup
from wayline.engine.model.structured import closed_object
from wayline.engine.tools.tool import Toolbox
from wayline.state.errors import ReplyError
from wayline.state.library import summary
from wayline.state.literals import find_object
from wayline.state.plan import Plan
from wayline.state.programs.text import python_name
from wayline.state.values import choices


def program_request(setup: Setup, asked: PlanRequest) -> Request:
    """What is the same for every task comes first, so that prompt caches hit."""
    verb_lines = [line for verb, line in asked.verbs.items() if line and verb not in setup.tools]
    rules = " ".join([setup.prompts.program, *verb_lines])
    text = paragraphs(briefing(asked.state), *_setback(setup, asked))
    offer = Offer(setup.tools, lambda tools: paragraphs(_functions_listing(tools), asked.saved_plans()))
    messages = [*as_turns(setup.prompts.plan_examples, ()), *briefed(asked.state, text)]
    return setup.request("planner", rules, messages, watcher=asked.watcher, offer=offer)


def _functions_listing(tools: Toolbox) -> str:
    lines = [f"- {python_name(name)}{tool.signature.removeprefix(name)}" for name, tool in tools.items()]
    return "Tools:\n" + ("\n".join(lines) or "none") + tools.note_on_hosted()


def _setback(setup: Setup, asked: PlanRequest) -> list[str]:
    prompts, before = setup.prompts, asked.state.get("plan")
    again = prompts.program_again if asked.has_written else ""
    if not before and not asked.results:
        return [asked.writes, again]
    steps = {
        result.step.sets or id: result
        for id, result in asked.results.items()
        if not result.step.code and result.status != "skipped" and not result.shortened
    }
    others = {name: value for name, value in asked.values.items() if name not in steps or steps[name].value != value}
    return [
        f"The last plan:\n```python\n{_as_shown(before)}```" if before else "",
        report(steps, setup.tools, 2000, ids=True),
        variables_text(others, 2000),
        printed(asked.results),
        asked.writes,
        asked.state.get("setback", ""),
        f"{prompts.program_replanner} {again}".strip(),
    ]


def _as_shown(plan: Plan) -> str:
    """Without its steps' `again`, which Wayline also sets by itself. A planner that copied it would repeat a write.

    A program cannot say `expand`, so such a goal is shown as any other.
    """
    steps = [step.model_copy(update={"again": False, "expand": False}) for step in plan.steps]
    return plan.model_copy(update={"steps": steps}).to_python()


def program_so_far(text: str, start: int) -> tuple[dict[str, Any], int]:
    """The program up to its last whole line, and where that ends. Raises `ValueError` if no line has been added."""
    end = text.rindex("\n", start) + 1
    _, fence, rest = text[:end].partition("```")
    return {"program": rest.partition("\n")[2].partition("```")[0] if fence else text[:end]}, end


_STEPS = re.compile(r'"steps"\s*:\s*\[\s*(?=\{)')
_NEXT = re.compile(r"[\s,]*")
SPELLED_OUT = 8
"""Up to this many tools, the schema holds each one's arguments. For more, that would double the tokens."""
_ID = {"type": "string", "pattern": "^E[0-9]{1,3}$"}
_TEXT = {"type": "string"}
_REFERENCE = {"type": "string", "pattern": r'^#E[0-9]{1,3}([.\[][^"]{1,60})?$'}


def json_request(setup: Setup, asked: PlanRequest) -> Request:
    examples = as_turns(setup.prompts.plan_examples, TOOL_PLANS if "tool" in setup.strategy.steps else GOAL_PLANS)
    messages = [*examples, *briefed(asked.state, _json_situation(setup, asked))]
    offer = Offer(setup.tools, Toolbox.listing, partial(_refitted, setup, asked))
    return setup.request("planner", _json_rules(setup), messages, offer=offer)


def _refitted(setup: Setup, asked: PlanRequest, request: Request, tools: Toolbox) -> Request:
    other, (system, *rest) = setup.showing(tools), request.messages
    if (old := _json_rules(setup)) != (new := _json_rules(other)):
        system = system.model_copy(update={"content": system.text.replace(old, new)})
    return replace(request, messages=[system, *rest], schema=plan_schema(other, asked))


def _json_rules(setup: Setup) -> str:
    prompts, kinds = setup.prompts, setup.strategy.steps
    if "tool" not in kinds:
        agents = ", ".join(setup.tools.specialists)
        return f"{prompts.goal_planner} {prompts.specialists} {agents}." if agents else prompts.goal_planner
    parts = [prompts.planner]
    if "llm" in kinds:
        parts.append(prompts.planner_llm_step)
    if "agent" in kinds or "plan" in kinds:
        parts.append(prompts.planner_agent_step)
    return " ".join(filter(None, parts))


def _json_situation(setup: Setup, asked: PlanRequest) -> str:
    before, results = asked.state.get("plan"), asked.results
    parts = [briefing(asked.state)]
    if before and (waiting := [f"{step.id} = {step}" for step in before.steps if step.id not in results]):
        parts.append("Planned, but not run:\n" + "\n".join(waiting))
    if results or before:
        parts += [report(results, setup.tools, 2000, ids=True), asked.writes]
        parts.append(f"{asked.state.get('setback', '')} {setup.prompts.replanner}".strip())
    else:
        parts.append(asked.writes)
    if asked.has_written and "tool" in setup.strategy.steps:
        parts.append(setup.prompts.again)
    return paragraphs(*parts)


def next_json_step(text: str, start: int) -> tuple[dict[str, Any], int]:
    gap = _NEXT.match(text, start) if start else _STEPS.search(text)
    if gap is None:
        raise ValueError("The steps have not begun.")
    step, end = json.JSONDecoder().raw_decode(text, gap.end())
    return {"steps": [step]}, end


def plan_schema(setup: Setup, asked: PlanRequest) -> dict[str, Any]:
    kinds, agents = setup.strategy.steps, setup.tools.specialists
    options = []
    has_many = len(setup.tools) > SPELLED_OUT or any(tool.is_internal for tool in setup.tools.values())
    if "tool" in kinds and has_many:
        options.append(
            closed_object(
                id=_ID, tool={"enum": list(setup.tools)}, args={"type": "object", "additionalProperties": True}
            )
        )
    elif "tool" in kinds:
        for tool in setup.tools.values():
            args = {"additionalProperties": False, **_with_references(tool.schema)}
            options.append(closed_object(id=_ID, tool={"enum": [tool.name]}, args=args))
    if "llm" in kinds:
        options.append(closed_object(id=_ID, prompt=_TEXT))
    if "agent" in kinds or "plan" in kinds:
        options.append(closed_object(id=_ID, goal=_TEXT))
        if agents and "tool" not in kinds:
            options.append(closed_object(id=_ID, agent={"enum": agents}, goal=_TEXT))
    if "agent" in kinds and "plan" in kinds:
        options.append(closed_object(id=_ID, goal=_TEXT, expand={"type": "boolean"}))
    if "tool" in kinds:
        for option in options:
            option["properties"]["after"] = {"type": "array", "items": _ID}
            if asked.has_written and "tool" in option["properties"]:
                option["properties"]["again"] = {"type": "boolean"}
    return closed_object(steps={"type": "array", "items": {"anyOf": options or [closed_object(id=_ID)]}})


def _with_references(given: dict[str, Any]) -> dict[str, Any]:
    """Let any argument, at any depth, be a reference. Descriptions are in the prompt already."""

    def loosened(inner: Any) -> Any:
        if not isinstance(inner, dict):
            return inner
        inner = _with_references({k: v for k, v in inner.items() if k not in ("description", "title", "default")})
        return inner if inner in (_TEXT, {}) else {"anyOf": [inner, _REFERENCE]}

    changed = dict(given)
    if "properties" in given:
        changed["properties"] = {name: loosened(inner) for name, inner in given["properties"].items()}
    if "items" in given:
        changed["items"] = loosened(given["items"])
    return changed


CHOICE_SCHEMA = closed_object(plan={"anyOf": [{"type": "string"}, {"type": "null"}]}, inputs={"type": "object"})
"""The same for every library: a schema of each plan's inputs would cost as much as the listing again."""


def choice_request(setup: Setup, asked: ChoiceRequest, examples: Examples = ()) -> Request:
    messages = [*as_turns(None, examples), *briefed(asked.state, briefing(asked.state))]
    made = setup.request(
        asked.model_role, setup.prompts.choose, messages, offer=Offer(setup.tools, partial(_plans_listing, asked))
    )
    return replace(made, role="inputs" if asked.is_fixed else "chooser")


def _offered(asked: ChoiceRequest, tools: Container[str]) -> list[Plan]:
    return [plan for plan in asked.plans if all(name in tools for name in asked.needs(plan))]


def _plans_listing(asked: ChoiceRequest, tools: Container[str]) -> str:
    return "Plans:\n" + ("\n".join(f"- {summary(plan)}" for plan in _offered(asked, tools)) or "none")


def read_choice(asked: ChoiceRequest, reply: Reply) -> Choice:
    if reply.cut_off:
        raise ReplyError(CUT_OFF)
    said = find_object(reply.text)
    plans = {plan.name or "plan": plan for plan in asked.plans if reply.withheld.isdisjoint(asked.needs(plan))}
    if "plan" not in said:
        raise ReplyError('Reply with {"plan": a name or null, "inputs": {...}}.')
    name, inputs = said["plan"], said.get("inputs") or {}
    if not name or (str(name).lower() in ("none", "null") and name not in plans):
        return None
    if not isinstance(name, str) or name not in plans:
        raise ReplyError(f"There is no plan {name!r}. {choices(str(name), plans)} Or give null.")
    if not isinstance(inputs, dict):
        raise ReplyError('"inputs" must be an object of names and values.')
    return plans[name], inputs
