"""Worked examples for a small model."""

import json

from wayline.engine.model.prompts import Examples

# No plan uses every tool, or takes them in the order listed, since a model would copy that too.
_LOANS = """Tools:
- calculator(expression): Does arithmetic.
- get_loan(loan_id): A loan's reader, book and days.
- pages(book): How many pages a book has.
- mayor(town): The mayor of a town.
- author(book): Who wrote a book.
- hometown(person): The town that a person comes from.
- first_loan(person): The id of a person's first loan.
- born(person): The year a person was born.
- teacher(person): Who taught a person.

Task: """
_LOOKUP_TOOLS = _LOANS.replace("- calculator(expression): Does arithmetic.\n", "")
LOOKUPS: Examples = (
    (
        _LOOKUP_TOOLS + "How many pages do Dracula and Ivanhoe have in all?",
        '# Given: "Dracula" is a book, "Ivanhoe" is a book\nE1 = pages(book="Dracula")\nE2 = pages(book="Ivanhoe")\n'
        "E3 = E1 + E2\nanswer = E3",
    ),
    (
        "Task: Who is the mayor of the town that the author of Emma comes from?",
        '# Given: "Emma" is a book\nE1 = author(book="Emma")\nE2 = hometown(person=E1)\nE3 = mayor(town=E2)\n'
        "answer = E3",
    ),
    (
        "Task: How many days does loan L4 last, and when was its reader born?",
        '# Given: "L4" is a loan_id\nE1 = get_loan(loan_id="L4")\nE2 = born(person=E1["reader"])\n'
        'answer = E1["days"], E2',
    ),
    (
        "Task: Who is older, Verne or Austen?",
        '# Given: "Verne" is a person, "Austen" is a person\nE1 = born(person="Verne")\n'
        'E2 = born(person="Austen")\nanswer = E1, E2',
    ),
    (
        "Task: How many more pages do 4 Bibles have than Emma?",
        '# Given: "Bible" is a book, "Emma" is a book\nE1 = pages(book="Bible")\nE2 = pages(book="Emma")\n'
        "E3 = 4 * E1 - E2\nanswer = E3",
    ),
    (
        "Task: In which year was Stoker's teacher born?",
        '# Given: "Stoker" is a person\nE1 = teacher(person="Stoker")\nE2 = born(person=E1)\nanswer = E2',
    ),
    (
        "Task: How long are loans P1 and P6 on average?",
        '# Given: "P1" is a loan_id, "P6" is a loan_id\nE1 = get_loan(loan_id="P1")\nE2 = get_loan(loan_id="P6")\n'
        'E3 = (E1["days"] + E2["days"]) / 2\nanswer = E3',
    ),
    (
        "Task: How many fewer pages has Dracula than Emma?",
        '# Given: "Dracula" is a book, "Emma" is a book\nE1 = pages(book="Dracula")\nE2 = pages(book="Emma")\n'
        "E3 = abs(E1 - E2)\nanswer = E3",
    ),
    (
        "Task: Which book does the first loan of Okafor hold?",
        '# Given: "Okafor" is a person\nE1 = first_loan(person="Okafor")\nE2 = get_loan(loan_id=E1)\n'
        'answer = E2["book"]',
    ),
    (
        "Task: Who is the mayor for loan K9?",
        '# Given: "K9" is a loan_id\nE1 = get_loan(loan_id="K9")\nE2 = hometown(person=E1["reader"])\n'
        "E3 = mayor(town=E2)\nanswer = E3",
    ),
    (
        "Task: How many pages a day must be read for loan M2?",
        '# Given: "M2" is a loan_id\nE1 = get_loan(loan_id="M2")\nE2 = pages(book=E1["book"])\n'
        'E3 = E2 / E1["days"]\nanswer = E3',
    ),
)
_LISTS = """Tools:
- loans(person): A person's loans. Gives a list of id, book, days.
- shelf(): The books on the shelf. Gives a list.
"""
_SUM = (
    "Task: How many days do Okafor's loans add up to?",
    '# Given: "Okafor" is a person\nE1 = loans(person="Okafor")\nanswer = sum(item["days"] for item in E1)',
)
_COUNT = ("Task: How many books are on the shelf?", "# Given: nothing\nE1 = shelf()\nanswer = len(E1)")
LISTS: Examples = ((f"{_LISTS}\n{_SUM[0]}", _SUM[1]), _COUNT)
_DESK = f"""{_LISTS}- pages(book): How many pages a book has.
- author(book): Who wrote a book.
- renew(loan_id, days): Renews a loan.
- lend(book, person): Lends a book to a person.
- discard(book): Discards a book.

Task: """
ACTIONS: Examples = (
    (
        _DESK + "Discard the books that have fewer than 90 pages.",
        "# Goal: discard, for some\nfor item in shelf():\n    if pages(book=item) < 90:\n        discard(book=item)",
    ),
    (_SUM[0], f"# Goal: loans\n{_SUM[1]}"),
    ("Task: I have already returned Dracula, thank you.", "# Goal: none\npass"),
    (
        "Task: Lend Ivanhoe to Lund if it has 300 pages or more.",
        '# Goal: lend, if\nif pages(book="Ivanhoe") >= 300:\n    lend(book="Ivanhoe", person="Lund")',
    ),
    (
        "Task: Renew each of Woods's loans for 14 days.",
        '# Goal: renew, for all\nfor item in loans(person="Woods"):\n    renew(loan_id=item["id"], days=14)',
    ),
    (
        "Task: We are thinking of discarding Emma. How many loans has its author?",
        '# Goal: loans\n# Given: "Emma" is a book\nE1 = author(book="Emma")\nE2 = loans(person=E1)\nanswer = len(E2)',
    ),
    ("Task: Ames would like to borrow Emma.", '# Goal: lend, once\nlend(book="Emma", person="Ames")'),
    (
        "Task: 把Austen写的书都借给老王。",
        '# Goal: lend, for some\nfor item in shelf():\n    if author(book=item) == "Austen":\n'
        '        lend(book=item, person="老王")',
    ),
    ("Task: Hello, how are you?", "# Goal: none\npass"),
    (
        "Task: Discard Emma and renew L4 for 7 days.",
        '# Goal: discard, once\ndiscard(book="Emma")\nrenew(loan_id="L4", days=7)',
    ),
    ("Task: 红楼梦有多少页？", '# Goal: pages\n# Given: "红楼梦" is a book\nE1 = pages(book="红楼梦")\nanswer = E1'),
    (
        "Task: If Dracula is under 200 pages, discard it, or else lend it to Ames.",
        '# Goal: discard, if\nif pages(book="Dracula") < 200:\n    discard(book="Dracula")\nelse:\n'
        '    lend(book="Dracula", person="Ames")',
    ),
    ("Task: Lund renewed loan L4 on Monday.", "# Goal: none\npass"),
    (
        "Tools:\n- 查页数(书): 查一本书的页数。\n- 下架(书): 把一本书下架。\n\nTask: 请下架西游记。",
        '# Goal: 下架, once\n下架(书="西游记")',
    ),
    (
        "Task: 如果三国的页数多于800，就下架。",
        '# Goal: 下架, if\nif 查页数(书="三国") > 800:\n    下架(书="三国")',
    ),
)
"""In place of the others, where a tool acts. Each first names the tool that the task is after."""
_ARCHIVE = "Tools:\n- search(query): Searches an archive.\n\n"
_FOUNDER = "In which town was the founder of the Lyric Ballet School born?"
_OLDER = "Which was built first, Kessel Bridge or Ardal Tower?"
_RIVER = "Which river flows through the city where the band Harbour Lights formed?"
SEARCHES: Examples = (
    (
        f"{_ARCHIVE}Task: {_FOUNDER}",
        f'# Given: "Lyric Ballet School" is a query\nE1 = search(query="{_FOUNDER}")\n'
        'E2 = llm(f"{E1} Who founded the Lyric Ballet School?")\nE3 = search(query=f"town of birth of {E2}")\n'
        "answer = E3",
    ),
    (
        f"Task: {_OLDER}",
        '# Given: "Kessel Bridge" is a query, "Ardal Tower" is a query\nE1 = search(query="Kessel Bridge")\n'
        'E2 = search(query="Ardal Tower")\nanswer = E1, E2',
    ),
    (
        f"Task: {_RIVER}",
        f'# Given: "Harbour Lights" is a query\nE1 = search(query="{_RIVER}")\n'
        'E2 = llm(f"{E1} In which city did Harbour Lights form?")\nE3 = search(query=f"river through {E2}")\n'
        "answer = E3",
    ),
)
"""For a search whose results a model must read before the next call."""
FOLLOW_UPS: Examples = tuple(
    (
        f"{head}Task: {question}",
        f'# Given: "{name}" is a query\nE1 = search(query="{question}")\n'
        f"E2 = search(query=f\"{question} {{E1[0]['text']}}\")\nanswer = E1, E2",
    )
    for head, question, name in (
        (_ARCHIVE, _FOUNDER, "Lyric Ballet School"),
        ("", _OLDER, "Kessel Bridge"),
        ("", _RIVER, "Harbour Lights"),
    )
)
"""For a search that gives passages. The best one names the next hop more surely than a small model can."""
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

CONCLUSIONS: Examples = (
    (
        'Results:\npages(book="Emma") -> 474\npages(book="Dracula") -> 418\n'
        "Lowest: Dracula (418). Highest: Emma (474).\n\nTask: Which is shorter, Emma or Dracula? Just the title.",
        "Thought: Shorter means the lowest: Dracula.\nFinal Answer: Dracula",
    ),
    (
        'Results:\npupils(school="Elm Park") -> 310\npupils(school="Ashby") -> 520\n'
        'calculator(expression="310 - 520") -> -210\nLowest: Elm Park (310). Highest: Ashby (520).\n\n'
        "Task: Which has more pupils, Elm Park or Ashby, and by how many?",
        "Thought: More means the highest: Ashby.\nFinal Answer: Ashby has 210 more pupils.",
    ),
    (
        'Results:\nspeed(car="van") -> 45\nspeed(car="taxi") -> 60\n'
        "Lowest: van (45). Highest: taxi (60).\n\nTask: Is the van or the taxi slower?",
        "Thought: Slower means the lowest: van.\nFinal Answer: The van is slower, at 45.",
    ),
    (
        'Results:\npages(book="Bible") -> 1200\ncalculator(expression="4 * 1200") -> 4800\n\n'
        "Task: How many pages are in 4 Bibles?",
        "Thought: The result is 4800.\nFinal Answer: 4 Bibles have 4800 pages.",
    ),
)
REPORTS: Examples = (
    ("Task: Leave my loans as they are.", "Thought: I changed nothing.\nFinal Answer: All right, I changed nothing."),
    ("Task: What is the capital of Peru?", "Thought: I changed nothing.\nFinal Answer: Lima."),
)
"""For a program that made no call."""

_ASKED = "That is what the task asks.\nFinal Answer:"
LINE_TURNS: Examples = (
    (
        _LOANS + "Who is the mayor for loan L4?",
        'Thought: Given: "L4" is a loan_id. First I need the details of L4.\nAction: get_loan(loan_id="L4")',
    ),
    (
        'Observation: {"reader": "Okafor", "book": "Emma", "days": 14}',
        'Thought: The reader is Okafor. I need the town of Okafor.\nAction: hometown(person="Okafor")',
    ),
    ("Observation: Ashby", 'Thought: The town is Ashby. I need the mayor of Ashby.\nAction: mayor(town="Ashby")'),
    ("Observation: Lund", f"Thought: The mayor of Ashby is Lund. {_ASKED} Lund"),
    (
        "Task: How many more pages has Emma than Dracula?",
        'Thought: Given: "Emma" is a book, "Dracula" is a book. First I need the pages of Emma.\n'
        'Action: pages(book="Emma")',
    ),
    ("Observation: 474", 'Thought: Emma has 474 pages. I need the pages of Dracula.\nAction: pages(book="Dracula")'),
    (
        "Observation: 418",
        'Thought: Dracula has 418 pages. I need the difference.\nAction: calculator(expression="474 - 418")',
    ),
    ("Observation: 56", f"Thought: Emma has 56 more pages. {_ASKED} 56 more pages"),
    (
        "Task: In which year was Stoker's teacher born?",
        'Thought: Given: "Stoker" is a person. First I need the teacher of Stoker.\nAction: teacher(person="Stoker")',
    ),
    ("Observation: Woods", 'Thought: The teacher is Woods. I need the year of Woods.\nAction: born(person="Woods")'),
    ("Observation: 1812", f"Thought: Woods was born in 1812. {_ASKED} In 1812"),
    (
        "Task: How many pages are in 4 Bibles?",
        'Thought: Given: "Bible" is a book. First I need the pages of one Bible.\nAction: pages(book="Bible")',
    ),
    (
        "Observation: 1200",
        'Thought: One has 1200 pages. I need 4 times that.\nAction: calculator(expression="4 * 1200")',
    ),
    ("Observation: 4800", f"Thought: 4 Bibles have 4800 pages. {_ASKED} 4800 pages"),
    (
        "Task: How many days does loan K9 last?",
        'Thought: Given: "K9" is a loan_id. First I need the details of K9.\nAction: get_loan(loan_id="K9")',
    ),
    ('Observation: {"reader": "Ames", "book": "Ivanhoe", "days": 21}', f"Thought: The days are 21. {_ASKED} 21 days"),
)

_PLANS = """Plans:
- renew_loan(loan: str, days: int): Renew a loan for some days.
- move_book(book: str, source: str, target: str): Move a book from one branch to another.
- fine_reader(reader: str, amount: float): Fine a reader an amount.

Task: """


def chose(plan: str | None, **inputs: object) -> str:
    return json.dumps({"plan": plan, "inputs": inputs}, ensure_ascii=False)


CHOICES: Examples = (
    (_PLANS + "Please renew loan L4 for 14 days.", chose("renew_loan", loan="L4", days=14)),
    ("Task: Move Emma to Leeds from York", chose("move_book", book="Emma", source="York", target="Leeds")),
    ("Task: Who wrote Dracula?", chose(None)),
    ("Task: Could you give Okafor a fine of 2.50?", chose("fine_reader", reader="Okafor", amount=2.5)),
    ("Task: 请把借阅P6续借7天", chose("renew_loan", loan="P6", days=7)),
)
