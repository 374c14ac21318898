"""Every prompt. Replace any with `build_agent(prompts={"solver": "..."})`. They have no placeholders."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from wayline.state.errors import AuthorError
from wayline.state.values import as_text, choices

CANNOT = "CANNOT:"
"""How a model says that it has no answer. A replaced `step` or `solver` prompt should keep it."""

Examples = Sequence[tuple[str, Any]]
_LANGUAGE = "Answer in the language of the task."


@dataclass(frozen=True, kw_only=True)
class Prompts:
    react: str = f"Do the task. Use the tools for facts, and never guess what a tool would say. {_LANGUAGE}"
    act: str = f"Do the task with the tools. Write nothing but tool calls and the final answer. {_LANGUAGE}"
    json_format: str = (
        'Reply in JSON with a short "thought" and one "action": {"tool": name, "args": {...}} to call a tool, '
        'or {"answer": text} as soon as the observations answer the task.'
    )
    json_format_act: str = 'Reply in JSON with one "action": {"tool": name, "args": {...}}, or {"answer": text}.'
    text_format: str = (
        "Reply with `Thought:`, then either `Action:` (a tool's name) and `Action Input:` (its JSON arguments), "
        "or `Final Answer:`. Stop after an action: the observation will be given to you."
    )
    text_format_act: str = "Reply with `Action:` (a tool's name) and `Action Input:` (JSON), or with `Final Answer:`."
    step: str = f"Your task is one step of a larger job. If it is impossible, answer {CANNOT} and the reason."
    repair: str = "This call failed. Get what it was meant to get, with better arguments or another tool."
    planner: str = (
        'Plan the task as JSON: {"steps": [...]}. A step calls one tool: {"id", "tool", "args"}. '
        "Write #E1 for the result of step E1, or #E1.name for one of its fields. "
        "Look up every fact, never guess one, and take no needless step."
    )
    planner_llm_step: str = 'To have a model read earlier results, a step can be {"id", "prompt"}.'
    planner_agent_step: str = 'Where the calls cannot be known yet, a step can be {"id", "goal"}, for an agent.'
    goal_planner: str = (
        'Split the task into as few goals as you can, in order, as JSON: {"steps": [{"id", "goal"}]}. '
        "A worker with the tools does each goal. It sees only that goal and the earlier results, so name what it needs."
    )
    specialists: str = 'To hand a goal to a specialist, add "agent" with its name:'
    replanner: str = (
        "Plan only the steps that are still needed, and do not repeat a failed one. If none are, give none."
    )
    read_inputs: str = (
        "Copy each input's value from the user's task into a JSON object. Use null for one that is absent."
    )
    llm_step: str = "Reply with only what is asked for, since a program reads your reply."
    solver: str = (
        f"Answer the task from the results, briefly: first the facts, then what follows from them. {_LANGUAGE} "
        f"If the results lack what is needed, reply {CANNOT} and what is missing."
    )
    best_effort: str = (
        f"The work was stopped early. Answer the task as far as the results allow, and say what is missing. {_LANGUAGE}"
    )
    direct: str = _LANGUAGE
    cot: str = f"Think step by step. End with a line `Final Answer:` and the answer. {_LANGUAGE}"
    plan_solve: str = (
        "First understand the task and write a plan. Then carry out the plan step by step, minding the figures. "
        f"End with a line `Final Answer:` and the answer. {_LANGUAGE}"
    )
    router: str = (
        'Choose how to do the task. Reply in JSON: {"reason": a few words, "route": ...}. The route is "direct" if no '
        'tool is needed, "react" for one or two calls or an open search, "hybrid" for more that can be planned.'
    )
    output: str = "Give the answer as JSON that fits this schema. Use only what the answer and the results say."
    judge: str = 'Judge by the rubric. Give JSON: {"feedback": why, "score": 0-10, "passed": boolean}.'
    reflect: str = "This attempt failed. In one or two sentences, say what to do differently next time."
    repeating: str = "You have made this call before, with this result. Do something else, or give your answer."
    plan_examples: Examples | None = None
    """Worked examples for the planner, as (request, plan) pairs. `None` uses the built-in ones."""
    solver_examples: Examples | None = None
    """Likewise for the solver, as (request, answer) pairs."""
    router_examples: Examples | None = None

    @classmethod
    def of(cls, changes: Mapping[str, Any] | None) -> "Prompts":
        names = [field.name for field in fields(cls)]
        for name in set(changes or ()) - set(names):
            raise AuthorError(f"There is no prompt {name!r}. {choices(name, names)}")
        return cls(**(changes or {}))


# Small models copy the shape of earlier chat turns far better than they follow rules.
_LIBRARY = (
    "Tools:\n- pages(title: string) -> integer: How many pages a book has.\n"
    "- author(title: string) -> string: Who wrote a book.\n"
    "- compute(formula: string) -> number: Does arithmetic.\n\nTask: "
)
_PAGES = "How many more pages has Emma than Dracula?"

TOOL_PLANS: Examples = (
    (
        _LIBRARY + _PAGES,
        {
            "steps": [
                {"id": "E1", "tool": "pages", "args": {"title": "Emma"}},
                {"id": "E2", "tool": "pages", "args": {"title": "Dracula"}},
                {"id": "E3", "tool": "compute", "args": {"formula": "#E1 - #E2"}},
            ]
        },
    ),
    (
        "Tools:\n- head_of(school: string) -> string: The teacher who heads a school.\n"
        "- subject(school: string, teacher: string) -> string: What a teacher teaches.\n\n"
        "Task: Which teacher heads the school Elm Park, and what do they teach?",
        {
            "steps": [
                {"id": "E1", "tool": "head_of", "args": {"school": "Elm Park"}},
                {"id": "E2", "tool": "subject", "args": {"school": "Elm Park", "teacher": "#E1"}},
            ]
        },
    ),
    (
        "Tools:\n- trip(car: string) -> object: Gives a car's distance and hours.\n"
        "- speed(distance: number, hours: number) -> number: The average speed.\n\n"
        "Task: Which car was faster, the van or the taxi?",
        {
            "steps": [
                {"id": "E1", "tool": "trip", "args": {"car": "van"}},
                {"id": "E2", "tool": "trip", "args": {"car": "taxi"}},
                {"id": "E3", "tool": "speed", "args": {"distance": "#E1.distance", "hours": "#E1.hours"}},
                {"id": "E4", "tool": "speed", "args": {"distance": "#E2.distance", "hours": "#E2.hours"}},
            ]
        },
    ),
)
GOAL_PLANS: Examples = (
    (
        _LIBRARY + _PAGES,
        {
            "steps": [
                {"id": "E1", "goal": "Find how many pages Emma has."},
                {"id": "E2", "goal": "Find how many pages Dracula has."},
            ]
        },
    ),
)


ANSWERS: Examples = (
    (
        'Results:\nhead_of(school="Elm Park") -> Ms Okafor\n'
        'subject(school="Elm Park", teacher="Ms Okafor") -> Chemistry'
        "\n\nTask: Which teacher heads the school Elm Park, and what do they teach?",
        "Ms Okafor heads Elm Park, and teaches Chemistry.",
    ),
    (
        'Results:\ntrip(car="van") -> {"distance": 180, "hours": 4}\n'
        'trip(car="taxi") -> {"distance": 120, "hours": 2}\n'
        "speed(distance=180, hours=4) -> 45\nspeed(distance=120, hours=2) -> 60"
        "\n\nTask: Which car was faster, the van or the taxi?",
        "The van's speed is 45 and the taxi's is 60. 60 is more than 45, so the taxi was faster.",
    ),
    (
        'Results:\npages(title="Emma") -> 474\npages(title="Dracula") -> 418\ncompute(formula="474 - 418") -> 56'
        "\n\nTask: Which is shorter, Emma or Dracula, and by how much?",
        "Emma has 474 pages and Dracula has 418. 418 is less than 474, so Dracula is shorter, by 56 pages.",
    ),
)

_BOOKS = "Tools:\n- pages: How many pages a book has.\n\nTask: "
ROUTES: Examples = (
    (_BOOKS + "Say hello in French.", {"reason": "no tool is needed", "route": "direct"}),
    (_BOOKS + _PAGES, {"reason": "several calls of pages", "route": "hybrid"}),
    (_BOOKS + "How long is Emma?", {"reason": "one call of pages", "route": "react"}),
)


def as_turns(examples: Examples | None, built_in: Examples) -> list[AnyMessage]:
    pairs = built_in if examples is None else examples
    return [message for asked, reply in pairs for message in (HumanMessage(asked), AIMessage(as_text(reply)))]


@functools.cache
def react_example() -> list[AnyMessage]:
    def exchange(thought: str, tool: str, args: dict[str, str], result: str) -> list[AnyMessage]:
        return [
            AIMessage(thought, tool_calls=[{"id": "x", "name": tool, "args": args}]),
            ToolMessage(result, tool_call_id="x"),
        ]

    return [
        HumanMessage(_LIBRARY + _PAGES),
        *exchange("I need the pages of Emma.", "pages", {"title": "Emma"}, "474"),
        *exchange("I need the pages of Dracula.", "pages", {"title": "Dracula"}, "418"),
        *exchange("I have both. Now I need their difference.", "compute", {"formula": "474 - 418"}, "56"),
        AIMessage("Emma has 56 more pages.", response_metadata={"thought": "The difference is 56, so I can answer."}),
        HumanMessage(
            "Tools:\n- owner(car: string) -> string: Who owns a car.\n\nTask: Find the owner of the car KX-41."
        ),
        *exchange("I need the owner of KX-41.", "owner", {"car": "KX-41"}, "Ms Okafor"),
        AIMessage("Ms Okafor owns KX-41.", response_metadata={"thought": "The owner is Ms Okafor, so I can answer."}),
    ]
