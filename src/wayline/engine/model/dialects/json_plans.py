"""Ask for a plan as JSON: the prompt, the schema, and its steps as they are written."""

import json
import re
from dataclasses import replace
from functools import partial
from typing import Any

from wayline.engine.model.briefing import briefed, briefing, paragraphs
from wayline.engine.model.dialects.asking import PlanRequest
from wayline.engine.model.dialects.examples import GOAL_PLANS, TOOL_PLANS
from wayline.engine.model.evidence import report
from wayline.engine.model.prompts import as_turns
from wayline.engine.model.request import Offer, Request
from wayline.engine.model.setup import Setup
from wayline.engine.model.structured import closed_object
from wayline.engine.tools.toolbox import Toolbox

_STEPS = re.compile(r'"steps"\s*:\s*\[\s*(?=\{)')
_NEXT = re.compile(r"[\s,]*")
SPELLED_OUT = 8
"""Up to this many tools, the schema holds each one's arguments. For more, that would double the tokens."""
_ID = {"type": "string", "pattern": "^E[0-9]{1,3}$"}
_TEXT = {"type": "string"}
_REFERENCE = {"type": "string", "pattern": r'^#E[0-9]{1,3}([.\[][^"]{1,60})?$'}


def request(setup: Setup, asked: PlanRequest) -> Request:
    examples = as_turns(setup.prompts.plan_examples, TOOL_PLANS if "tool" in setup.strategy.steps else GOAL_PLANS)
    messages = [*examples, *briefed(asked.state, _situation(setup, asked))]
    offer = Offer(setup.tools, Toolbox.listing, partial(_refitted, setup, asked))
    return setup.request("planner", _rules(setup), messages, offer=offer)


def _refitted(setup: Setup, asked: PlanRequest, request: Request, tools: Toolbox) -> Request:
    other, (system, *rest) = setup.showing(tools), request.messages
    if (old := _rules(setup)) != (new := _rules(other)):
        system = system.model_copy(update={"content": system.text.replace(old, new)})
    return replace(request, messages=[system, *rest], schema=schema(other, asked))


def _rules(setup: Setup) -> str:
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


def _situation(setup: Setup, asked: PlanRequest) -> str:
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


def next_step(text: str, start: int) -> tuple[dict[str, Any], int]:
    gap = _NEXT.match(text, start) if start else _STEPS.search(text)
    if gap is None:
        raise ValueError("The steps have not begun.")
    step, end = json.JSONDecoder().raw_decode(text, gap.end())
    return {"steps": [step]}, end


def schema(setup: Setup, asked: PlanRequest) -> dict[str, Any]:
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
