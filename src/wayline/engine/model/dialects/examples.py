"""Worked examples. Small models copy the shape of earlier turns far better than they follow rules."""

import functools

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from wayline.engine.model.prompts import Examples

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
