"""Worked examples. Small models copy the shape of earlier turns far better than they follow rules."""

import functools

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from wayline.nodes.llm.prompts import Examples
from wayline.state.values import as_text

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

# No plan uses every tool, or takes them in the order listed, since a model would copy that too.
_LOANS = """Tools:
- calculator(expression): Does arithmetic.
- get_loan(loan_id): A loan's reader, book and days.
- pages(book): How many pages a book has.
- mayor(town): The mayor of a town.
- author(book): Who wrote a book.
- hometown(person): The town that a person comes from.
- born(person): The year a person was born.
- teacher(person): Who taught a person.

Task: """
LINE_PLANS: tuple[tuple[str, str], ...] = (
    (
        _LOANS + "How many pages do Dracula and Ivanhoe have in all?",
        'Given: book "Dracula", book "Ivanhoe"\nE1 = pages(book="Dracula")\nE2 = pages(book="Ivanhoe")\n'
        "E3 = calculator(expression=E1 + E2)\nAnswer: E3",
    ),
    (
        "Task: Who is the mayor of the town that the author of Emma comes from?",
        'Given: book "Emma"\nE1 = author(book="Emma")\nE2 = hometown(person=E1)\nE3 = mayor(town=E2)\nAnswer: E3',
    ),
    (
        "Task: How many days does loan L4 last, and when was its reader born?",
        'Given: loan_id "L4"\nE1 = get_loan(loan_id="L4")\nE2 = born(person=E1.reader)\nAnswer: E1.days, E2',
    ),
    (
        "Task: Who is older, Verne or Austen?",
        'Given: person "Verne", person "Austen"\nE1 = born(person="Verne")\nE2 = born(person="Austen")\nAnswer: E1, E2',
    ),
    (
        "Task: How many more pages do 4 Bibles have than Emma?",
        'Given: book "Bible", book "Emma"\nE1 = pages(book="Bible")\nE2 = pages(book="Emma")\n'
        "E3 = calculator(expression=4 * E1 - E2)\nAnswer: E3",
    ),
    (
        "Task: In which year was Stoker's teacher born?",
        'Given: person "Stoker"\nE1 = teacher(person="Stoker")\nE2 = born(person=E1)\nAnswer: E2',
    ),
    (
        "Task: Who is the mayor for loan K9?",
        'Given: loan_id "K9"\nE1 = get_loan(loan_id="K9")\nE2 = hometown(person=E1.reader)\nE3 = mayor(town=E2)\n'
        "Answer: E3",
    ),
    (
        "Task: How many pages a day must be read for loan M2?",
        'Given: loan_id "M2"\nE1 = get_loan(loan_id="M2")\nE2 = pages(book=E1.book)\n'
        "E3 = calculator(expression=E2 / E1.days)\nAnswer: E3",
    ),
)
_FOUNDER = "In which town was the founder of the Lyric Ballet School born?"
_RIVER = "Which river flows through the city where the band Harbour Lights formed?"
LINE_SEARCHES: tuple[tuple[str, str], ...] = (
    (
        f"Tools:\n- search(query): Searches an archive.\n\nTask: {_FOUNDER}",
        f'Given: query "Lyric Ballet School"\nE1 = search(query="{_FOUNDER}")\n'
        'E2 = llm: E1 Who founded the Lyric Ballet School?\nE3 = search(query="town of birth of #E2")\nAnswer: E3',
    ),
    (
        "Task: Which was built first, Kessel Bridge or Ardal Tower?",
        'Given: query "Kessel Bridge", query "Ardal Tower"\nE1 = search(query="Kessel Bridge")\n'
        'E2 = search(query="Ardal Tower")\nAnswer: E1, E2',
    ),
    (
        f"Task: {_RIVER}",
        f'Given: query "Harbour Lights"\nE1 = search(query="{_RIVER}")\n'
        'E2 = llm: E1 In which city did Harbour Lights form?\nE3 = search(query="river through #E2")\nAnswer: E3',
    ),
)
"""For tools that return passages, which a model must read before the next call."""
READINGS: Examples = (
    (
        "About Ardal Tower: The tower was built in 1902 to a design by Ida Lund.\n\n Who designed Ardal Tower?",
        "Ida Lund",
    ),
)
"""An llm step's reply goes into the next call, so it is the value alone."""
QUESTIONS: Examples = (
    (
        "About Ardal Tower: The tower was built in 1902 to a design by Ida Lund, a pupil of Ove Kessel.\n"
        "About Ida Lund: Ida Lund (1861-1930) was an architect, born in Varde. She died in Ashby.\n\n"
        "Question: In which town was the designer of Ardal Tower born?",
        "Varde",
    ),
    (
        "About Low Tide: Low Tide is the second album by Harbour Lights, released in 1994.\n"
        "About Tide Mill: The mill closed in 1951.\n"
        "About Harbour Lights: The band formed in 1988, and has five members.\n\n"
        "Question: When did the band that made Low Tide form?",
        "1988",
    ),
    (
        "About Kessel Bridge: The bridge opened in 1874.\nAbout Elm Weir: The weir was finished in 1840.\n\n"
        "Question: Which is older, Kessel Bridge or Elm Weir?",
        "Elm Weir",
    ),
)
"""For a question that passages answer."""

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


_ASKED = "That is what the task asks.\nFinal Answer:"
LINE_TURNS: Examples = (
    (
        _LOANS + "Who is the mayor for loan L4?",
        'Thought: Given loan_id "L4". First I need the details of L4.\nAction: get_loan(loan_id="L4")',
    ),
    (
        'Observation: {"reader": "Okafor", "book": "Emma", "days": 14}',
        'Thought: The reader is Okafor. I need the town of Okafor.\nAction: hometown(person="Okafor")',
    ),
    ("Observation: Ashby", 'Thought: The town is Ashby. I need the mayor of Ashby.\nAction: mayor(town="Ashby")'),
    ("Observation: Lund", f"Thought: The mayor of Ashby is Lund. {_ASKED} Lund"),
    (
        "Task: How many more pages has Emma than Dracula?",
        'Thought: Given book "Emma", book "Dracula". First I need the pages of Emma.\nAction: pages(book="Emma")',
    ),
    ("Observation: 474", 'Thought: Emma has 474 pages. I need the pages of Dracula.\nAction: pages(book="Dracula")'),
    (
        "Observation: 418",
        'Thought: Dracula has 418 pages. I need the difference.\nAction: calculator(expression="474 - 418")',
    ),
    ("Observation: 56", f"Thought: Emma has 56 more pages. {_ASKED} 56 more pages"),
    (
        "Task: In which year was Stoker's teacher born?",
        'Thought: Given person "Stoker". First I need the teacher of Stoker.\nAction: teacher(person="Stoker")',
    ),
    ("Observation: Woods", 'Thought: The teacher is Woods. I need the year of Woods.\nAction: born(person="Woods")'),
    ("Observation: 1812", f"Thought: Woods was born in 1812. {_ASKED} In 1812"),
    (
        "Task: How many pages are in 4 Bibles?",
        'Thought: Given book "Bible". First I need the pages of one Bible.\nAction: pages(book="Bible")',
    ),
    (
        "Observation: 1200",
        'Thought: One has 1200 pages. I need 4 times that.\nAction: calculator(expression="4 * 1200")',
    ),
    ("Observation: 4800", f"Thought: 4 Bibles have 4800 pages. {_ASKED} 4800 pages"),
    (
        "Task: How many days does loan K9 last?",
        'Thought: Given loan_id "K9". First I need the details of K9.\nAction: get_loan(loan_id="K9")',
    ),
    ('Observation: {"reader": "Ames", "book": "Ivanhoe", "days": 21}', f"Thought: The days are 21. {_ASKED} 21 days"),
)
