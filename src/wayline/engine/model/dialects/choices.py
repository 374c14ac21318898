"""Ask which saved plan does what the task asks, and with which inputs."""

from collections.abc import Container
from dataclasses import replace
from functools import partial

from wayline.engine.model.briefing import briefed, briefing
from wayline.engine.model.dialects.asking import Choice, ChoiceRequest
from wayline.engine.model.prompts import Examples, Prompts, as_turns
from wayline.engine.model.reply import CUT_OFF, Reply
from wayline.engine.model.request import Offer, Request
from wayline.engine.model.setup import Setup
from wayline.engine.model.structured import closed_object
from wayline.state.errors import ReplyError
from wayline.state.library import summary
from wayline.state.literals import find_object
from wayline.state.plan import Plan
from wayline.state.values import choices

SCHEMA = closed_object(plan={"anyOf": [{"type": "string"}, {"type": "null"}]}, inputs={"type": "object"})
"""The same for every library: a schema of each plan's inputs would cost as much as the listing again."""


def request(setup: Setup, asked: ChoiceRequest, examples: Examples = ()) -> Request:
    prompts = setup.prompts
    prompt = prompts.choose if prompts.read_inputs == Prompts.read_inputs else f"{prompts.choose} {prompts.read_inputs}"
    messages = [*as_turns(None, examples), *briefed(asked.state, briefing(asked.state))]
    made = setup.request(asked.model_role, prompt, messages, offer=Offer(setup.tools, partial(_listing, asked)))
    return replace(made, role="inputs" if asked.is_fixed else "chooser")


def _offered(asked: ChoiceRequest, tools: Container[str]) -> list[Plan]:
    return [plan for plan in asked.plans if all(name in tools for name in asked.needs(plan))]


def _listing(asked: ChoiceRequest, tools: Container[str]) -> str:
    return "Plans:\n" + ("\n".join(f"- {summary(plan)}" for plan in _offered(asked, tools)) or "none")


def read(asked: ChoiceRequest, reply: Reply) -> Choice:
    if reply.cut_off:
        raise ReplyError(CUT_OFF)
    said = find_object(reply.text)
    plans = {plan.name or "plan": plan for plan in asked.plans if reply.withheld.isdisjoint(asked.needs(plan))}
    if asked.is_fixed and plans and said and said.keys() <= asked.plans[0].inputs.keys() and "inputs" not in said:
        return asked.plans[0], said  # the inputs alone, as they are given for a plan that only reads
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
