"""What a program may say, what is refused before it runs, and where the sandbox stops it."""

import json
import re

import pytest

from tests.engine.programs.office import Office
from tests.kit import plan, step
from wayline import Plan, build_agent, llm
from wayline.engine.programs import sandbox
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel


@pytest.mark.parametrize(
    "program",
    [
        "seen = []\nany(seen.append(x) or x for x in [0, 1, 2])\nanswer = seen",
        "answer = [[id for id in 'ab'], {id: sum for id, sum in [('a', 1)]}, sum([1, 2]), [dir for dir in 'c']]",
        "answer = [hasattr({}, 'get'), hasattr('a', 'get'), hasattr(1.5, 'real'), sorted(set.union({1}, {2}))]",
        "import re\nanswer = [re.findall(r'\\$([$\\d]+)$', '$1$\\n'), re.findall('a$', 'a\\na\\n', re.M)]",
        "import re\nanswer = [re.compile('a').sub(lambda m: m[0] * 2, 'ab'), re.sub('$', '!', 'a')]",
        "g = (x for x in [1, 2, 3])\nanswer = [next(g), list(g), list(g)]",
        "g = (x for x in [1, 2] if x > 1)\nanswer = [next(g, 0), next(g, 0), list(enumerate((c for c in 'ab'), 1))]",
        "import dataclasses as d, typing as t\n@d.dataclass\nclass A:\n    x: t.Optional[int] = 1\n"
        "def f(a: t.List[A], *b: 'A') -> dict[str, A]:\n    n: int = a[0].x\n    return n\nanswer = [f([A()])]",
        "d = {'a': 2, 'b': 5}\nanswer = [max(d, key=d.get), sorted(['b', 'A'], key=str.lower)]",
        "d, xs = {'a': 1, 'b': 2}, [1, 2, 3]\ndel d['a'], xs[:1]\nanswer = [d, xs]",
        "import datetime as dt\nanswer = [str(dt.date(2024, 3, 1) - dt.timedelta(days=1.5) * 2.0)]",
        "from datetime import date\nanswer = list(date(2021, 1, 3).isocalendar())",
        "import re\nanswer = [re.sub(r'\\d+', lambda m: str(int(m[0]) * 2), 'a1 b22')]",
        "import calendar, operator\nanswer = [calendar.monthrange(2024, 2)[1], operator.itemgetter(1)('ab')]",
        "from collections import Counter, defaultdict\nd = defaultdict(list)\nd['k'].append(1)\n"
        "answer = [d, Counter(c for c in 'abca').most_common(1)]",
        "answer = [f'{1234.5:,.2f}', f'{7:>3}', round(2.5), 7 // -2, 2**70 % 1000, '%s%%' % 5]",
        "def f():\n    try:\n        return 1\n    finally:\n        xs.append(2)\nxs = []\nanswer = [f(), xs]",
    ],
)
def test_where_the_sandbox_differs_a_program_still_means_what_python_does(program):
    exec(program, expected := {})  # noqa: S102
    result = Office().agent(program).invoke("go")
    assert json.loads(result["answer"]) == json.loads(json.dumps(expected["answer"]))


@pytest.mark.parametrize(
    ("second_line", "problem"),
    [
        ("for x in", "not valid Python"),
        ("break", "not valid Python"),
        ("mial('b')", "no tool 'mial'.*mail"),
        ("mail(too='b')", "too"),
        ("mail(whom)", "whom is not defined"),
        ("def people(): return []", "people is a tool"),
        ("total = sum(i['amont'] for i in invoices())", "no field 'amont'.*amount"),
        ("first = invoices()['id']", "is a list"),
        ("mail(['a@b.org'])", "takes one text"),
        ("import socket", "socket cannot be imported"),
        ("open('notes.txt')", "only through its tools"),
        ("x = json.loads('1')", "import json"),
        ("x = llm('Which?', complex)", "the type of llm"),
    ],
)
def test_a_mistake_is_refused_with_its_line_before_anything_runs(second_line, problem):
    office = Office()
    with pytest.raises(AuthorError, match=re.compile(f"line 2.*{problem}", re.I | re.S)):
        office.agent(f"mail('a')\n{second_line}").invoke("go")
    assert office.sent == []


@pytest.mark.parametrize(
    "program",
    ["to = [p['name'] for p in people()]\nmail(to)", "to = people()\nmail(to)", "mail(len)", "mail(lambda: 1)"],
)
def test_a_list_or_a_function_never_reaches_a_write_as_text(run, program):
    office = Office()
    assert (run(office.agent(program, strategy="rewoo"), "go")["stop_reason"], office.sent) == ("failed", [])


@pytest.mark.parametrize(
    ("program", "problem"),
    [
        ("while True:\n    try:\n        pass\n    except Exception:\n        pass", "loop that never ends"),
        ("xs = []\nwhile True:\n    xs.append('x' * 10**7 + str(len(xs)))", "256 MB"),
        ("x = ['x' * 1000]\nfor _ in range(5):\n    x = [x] * 10\nanswer = x", "Pass on less"),
        ("def f(n):\n    return f(n + 1)\nf(0)", "RecursionError"),
    ],
)
def test_a_limit_ends_the_program_with_its_cause(monkeypatch, program, problem):
    if "never ends" in problem:
        monkeypatch.setattr(sandbox, "SECONDS", 0.2)
    result = Office().agent(program, strategy="rewoo").invoke("go")
    assert result["stop_reason"] == "failed" and problem in result["stop_detail"]


def test_a_function_is_read_and_never_called(run):
    def chase(limit: int = 150):
        late = [invoice for invoice in invoices() if invoice["amount"] > limit]  # noqa: F821
        for invoice in late:
            if llm(f"Is {invoice['id']} worth a mail?", bool):
                mail(invoice["id"])  # noqa: F821
        return f"Looked at {len(late)}."

    office = Office()
    agent = office.agent(chase, ['{"value": false}', '{"value": true}'])
    assert (run(agent, {"task": "go", "inputs": {}})["answer"], office.sent) == ("Looked at 2.", ["I3"])


def test_a_verb_outside_a_plan_says_how_to_run_it():
    with pytest.raises(AuthorError, match="from_python"):
        llm("Hello?")


def test_a_plan_of_steps_does_the_same_as_its_program():
    steps = plan(step("E1", "people"), step("E2", "mail", to="To #E1[1]"), answer="Result: #E2")
    ends, to = [], 'To {"name": "Bo", "age": 7}'
    for each in (steps, Plan.from_python(steps.to_python())):
        office = Office()
        ends.append((build_agent(ScriptedModel([]), office.tools, plan=each).invoke("go")["answer"], office.sent))
    assert ends == [(f"Result: sent to {to}", [to])] * 2


def test_a_program_survives_yaml_and_python():
    first = Plan.from_python("def f(n: int = 2):\n    for i in invoices()[:n]:\n        mail(i['id'])\n")
    assert Plan.parse(first.to_yaml()) == first == Plan.from_python(first.to_python())


def test_a_comment_asks_for_approval_wherever_it_stands():
    # wayline approve: above
    def chase():
        # wayline approve: inside
        return "# wayline approve: quoted"  # Wayline approve: beside

    assert Plan.from_python(chase).approve == ["above", "inside", "beside"]
    with pytest.raises(AuthorError, match="aprove"):
        Plan.from_python("# wayline aprove: mail\nmail('a')")


@pytest.mark.parametrize(
    "comment",
    [
        "# wayline: approve mail",
        "# wayline approve mail",
        "# wayline approve = mail",
        "# wayline-approve: mail",
        "# waylin approve: mail",
        "# Wayline approval for mail",
        "## wayline approve: mail",
        "# noqa  # wayline approve: mail",
        "# wayline: ask before mail",
    ],
)
def test_a_comment_that_nearly_asks_for_approval_is_refused(comment):
    with pytest.raises(AuthorError, match="is not understood"):
        Plan.from_python(f"{comment}\nmail('a')")


@pytest.mark.parametrize("comment", ["# Wayline asks nobody here", "# Wayline's turn", "# answer: the id", "# wayline"])
def test_other_comments_are_remarks(comment):
    assert Plan.from_python(f"{comment}\nmail('a')").approve == []
