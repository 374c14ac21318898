"""Each snippet gives in a program what it gives in CPython, with its types. They lean on where Monty differs."""

import importlib
import os
import pkgutil
import signal

import psutil
import pydantic_monty as monty
import pytest

from tests.engine.programs.test_values import Till
from tests.engine.programs.typed import exactly
from wayline.engine.programs import language, sandbox, standard_calls
from wayline.engine.programs.prelude.errors import REMOTE
from wayline.errors import PlanError

IMPORTS = """\
import bisect, calendar, csv, heapq, io, itertools, json, math, operator, os.path, random, re, statistics, textwrap, uuid
import urllib.parse as url
from collections import Counter, defaultdict, deque, namedtuple
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation, localcontext
from enum import Enum, IntEnum, StrEnum, auto
from fractions import Fraction
from functools import cmp_to_key, reduce, total_ordering
from typing import NamedTuple
from zoneinfo import ZoneInfo
berlin = ZoneInfo("Europe/Berlin")
"""
EXPRESSIONS = r"""
re.sub(r"(\d+)", r"\1px", "a 12"), re.sub(r"\s*", "-", "ab c"), re.findall(r"a{,2}", "aaa"), re.split("(,)", "a,b")
[(m.span(), m.groupdict(), m.lastgroup) for m in re.finditer(r"(?P<n>\d+) # digits", "ä1 22", re.X)], bool(re.match("^1$", "1\n"))
re.subn("a", lambda m: str(price("a")), "aba", count=1), [k for k, _ in itertools.groupby("a1", lambda c: bool(re.match(r"\d", c)))]
[datetime.strptime(*each) for each in [("1/1/69", "%d/%m/%y"), ("14:30", "%H:%M"), ("2026-03-05", "%Y-%m-%d")]]
date.fromisoformat("20260301"), list(map(date.fromisoformat, ["2026-03-01"])), datetime.fromisoformat("2026-03-01T09:00Z")
[(t := datetime(2026, 3, 28, 12, tzinfo=berlin) + timedelta(days=1)), t.dst(), t.tzinfo is berlin, t - t.replace(day=28)]
[(t.fold, t.tzname()) for t in (datetime(2026, 10, 25, h, 30, tzinfo=UTC).astimezone(berlin) for h in (0, 1))]
datetime.combine(date(2026, 7, 1), time(9, tzinfo=berlin)), sum([timedelta(days=90)], datetime(2026, 1, 1, tzinfo=berlin))
timedelta(hours=1.5, microseconds=0.5) * 0.3, timedelta(1) / 7.5, tuple(date(2021, 1, 3).isocalendar()), calendar.monthrange(2028, 2)
set().union(*[{1}, [2]]), {1, 2}.difference([1], [3]), {"a": 1}.items() <= {"a": 1}.items(), Counter("aab").most_common(n=1)
statistics.mean({"a": Decimal("1.10"), "b": Decimal(2)}.values()), statistics.median(range(3)), sum([0.1] * 10), math.cbrt(5)
Fraction(1, 3) + 1, Fraction("0.25") * 2 < 1, round(Fraction(5, 2)), round(Fraction(1, 3), 2), bool(Fraction(0)), Fraction(1, 2) + 0.5
int("٣"), float("١.٥"), "é".encode("cp1252"), str(b"\xe9", "latin-1"), "a.b".translate(str.maketrans("", "", ".")), (258).to_bytes(2, "big")
url.urlparse("https://a.b:81/c?d=1").port, url.urlencode({"a": "b c"}), textwrap.wrap("a b c", 3), os.path.splitext("a.txt")
list(csv.DictReader(io.StringIO('a,b\n1,"2\n3"'))), csv.writer(out := io.StringIO(), quoting=2).writerow(["a", Decimal(1)]), out.getvalue()
uuid.uuid5(uuid.NAMESPACE_DNS, "a"), uuid.UUID(int=5).hex, json.dumps({"a": date(2026, 1, 1)}, default=str), json.loads("1.10", parse_float=Decimal)
list(zip(*[iter(range(5))] * 2)), list(itertools.zip_longest(*[(n for n in range(5))] * 2)), list(itertools.islice(itertools.count(2, 3), 1, 6, 2))
[(len(list(group)), price(key)) for key, group in itertools.groupby("aab")], list(itertools.accumulate(map(price, "ab")))
[(chance := random.Random(7)).betavariate(1, 2), chance.sample(range(50), 3), chance.triangular(), chance.expovariate(1), chance.randbytes(2)]
sorted("bca", key=cmp_to_key(lambda a, b: (a < b) - (a > b))), list(heapq.merge([1, 4], [2])), bisect.bisect([1, 3], 3), reduce(operator.mul, [2, 3])
"""
PROGRAMS = """
heap = [5, 1, 4, 1, 3]
heapq.heapify(heap)
heapq.heappush(heap, 0)
result = heapq.heappop(heap), heap

seen, numbers = [], list(range(7))
seen.extend(n for n in [1, 1, 2] if n not in seen)
del numbers[::2]
result = seen, numbers

def counter():
    count = 0
    def step():
        nonlocal count
        count += 1
        return count
    return step
result = [(step := counter())(), step(), counter()()]

class Skip(LookupError):
    def __init__(self, code):
        super().__init__("skipped", code)
        self.code = code
result = []
for fail in [lambda: {1: 2}[5], lambda: Decimal("x"), lambda: json.loads("{"), lambda: charge(5000)]:
    try:
        try:
            fail()
        except KeyError as error:
            raise Skip(error.args[0]) from error
    except Skip as error:
        result.append([error.code, error.args, repr(error.__cause__), isinstance(error, LookupError)])
    except (InvalidOperation, ValueError) as error:
        result.append(type(error).__name__)

try:
    result = list(next(iter([])) for _ in "a")
except RuntimeError:
    with suppress(ArithmeticError), localcontext() as context:
        context.prec = 3
        result = Decimal(1) / 3
        Decimal(1) / 0

@dataclass(order=True, frozen=True)
class Item:
    rank: int
    tags: tuple = field(default=(), compare=False)
    @property
    def twice(self):
        return self.rank * 2
    @classmethod
    def first(cls):
        return cls(1)
@dataclass(frozen=True)
class Gift(Item):
    note: str = ""
try:
    Item(1).rank = 2
except AttributeError:
    result = repr(sorted([Item(2), Item.first()])), asdict(replace(Gift(1), note="a")), max([Item(3), Item(1)]).twice

@total_ordering
class Cart:
    def __init__(self, *items):
        self.items = items
    def __len__(self):
        return len(self.items)
    def __eq__(self, other):
        return self.items == other.items
    def __le__(self, other):
        return len(self) <= len(other)
result = bool(Cart()), not Cart(1), len(Cart() or Cart(1, 2)), len(Cart() and 5), Cart() < Cart(1) >= Cart(), vars(Cart(1))

class Tier(IntEnum):
    NONE = 0
    GOLD = auto()
class Kind(StrEnum):
    BUG = auto()
class Shade(str, Enum):
    DARK = "dark"
result = [bool(Tier.NONE), Tier(1) > 0, f"{Tier.GOLD:02d} {Kind.BUG} {Shade.DARK}", Shade.DARK.upper(), repr(sorted(Tier)[::-1])]
result += [json.dumps({Kind.BUG: Tier.GOLD}), "dark red".startswith(Shade.DARK), type(Kind.BUG) is Kind, {"dark": 1}[Shade.DARK]]
match Shade.DARK:
    case "dark":
        result.append("matched")
for each in [Kind.BUG, Tier.GOLD, [Shade.DARK], [Tier.NONE], "bug", 1.5]:
    match each:
        case str(text) | [str("dark" as text)]:
            result.append(repr(text))
        case int() | [int(1)]:
            result.append("number")
        case _:
            result.append(None)

class Row(NamedTuple):
    name: str
    count: int = 2
totals = defaultdict(Decimal)
totals["a"] += 1
result = Row("a").count, tuple(Row("a")._replace(count=3)), totals, deque("ab"), [(len(totals), totals[k], price(k)) for k in "ab"]
"""
CASES = [f"result = {each}" for each in EXPRESSIONS.strip().split("\n")] + PROGRAMS.strip().split("\n\n")


@pytest.mark.parametrize("code", CASES, ids=range(len(CASES)))
def test_a_snippet_gives_what_cpython_does(code):
    till = Till()
    exec(IMPORTS + code, python := {"price": till.price, "charge": till.charge})  # noqa: S102
    (result,) = till.run(f"{IMPORTS}{code}\nkeep(result)")
    assert exactly(result) == exactly(python["result"])


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("def f():\n    yield 1", "Build a list"),
        ("import sqlite3", "These can: base64"),
        ("from collections import ChainMap", "Choose from: Counter"),
        ("os.environ", "os.environ is not in the sandbox"),
        ("datetime.ctim", "Did you mean 'ctime'"),
        ("'a'.uper()", "Did you mean 'upper'"),
        ("json.loads('1', object_hook=dict)", "does not take object_hook"),
        ("textwrap.indent('a', ' ', lambda line: True)", "takes no function"),
        ("class A(dict):\n    pass", "one base"),
        ("class A:\n    def __getattr__(self, name):\n        return 1", "ordinary method"),
        ("class A:\n    def __str__(self):\n        return str(price('a'))", "cannot use price"),
        ("try:\n    pass\nexcept OSError as error:\n    keep(error.errno)", r"Use str\(error\)"),
        ("x = 1\ndel x\nkeep(x)", "read after it is deleted"),
        ("match 1:\n    case ValueError():\n        pass", "isinstance"),
        ("price(5)", 'Write "5"'),
        ("llm('?', 'yes')", "a list of choices"),
    ],
)
def test_the_rest_is_refused_with_a_way_to_write_it(code, problem):
    with pytest.raises(PlanError, match=f"Line \\d+, .*{problem}"):
        Till().agent(IMPORTS + code)


def test_a_plans_variable_cannot_hide_one_that_its_helper_uses():
    with pytest.raises(PlanError, match="the outer rate"):
        Till().agent("rate = 1\ndef taxed(n):\n    return n * rate\ndef plan():\n    rate = 2\n    return taxed(rate)")


def test_all_that_is_listed_exists():
    for module, members in language.MODULES.items():
        assert {name for name in members if not hasattr(importlib.import_module(module), name)} <= {"batched"}
    assert all(hasattr(standard_calls.standard, name) or pkgutil.resolve_name(name) for name in REMOTE)
    examples = "['a', b'a', 1, 1.5, [], collections.deque(), collections.Counter(), set(), decimal.Decimal(1), "
    examples += "decimal.Context(), datetime.datetime(1, 2, 3), datetime.timedelta(), random.Random(1)]"
    names = " ".join(names for kinds, names in language.NATIVE_METHODS.items() if kinds).split()
    with monty.Monty() as pool, pool.checkout() as session:
        session.feed_run("import collections, datetime, decimal, random")
        for name in names:
            tried = f"try:\n        each.{name}()\n    except AttributeError:\n        continue\n    except Exception:\n        pass"
            assert session.feed_run(f"has = False\nfor each in {examples}:\n    {tried}\n    has = True\nhas"), name


@pytest.fixture
def own_processes(monkeypatch):
    monkeypatch.setattr(standard_calls, "_idle", {})
    yield
    standard_calls._end_all()


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("re.match('(a+)+$', 'a' * 40 + 'b')", "has run for over 1 s"),
        ("re.sub('', 'x' * 10**6, 'y' * 10**6)", "MemoryError"),
    ],
)
def test_a_regular_expression_has_limits_of_time_and_memory(own_processes, monkeypatch, code, problem):
    monkeypatch.setattr(sandbox, "SECONDS", 1)
    assert problem in Till().agent(f"import re\nanswer = {code}").invoke("go")["stop_detail"]
    assert Till().run("import re\nkeep(re.findall('a', 'aa'))") == [["a", "a"]]


def test_a_process_of_the_library_that_was_killed_is_replaced(own_processes):
    till = Till()
    till.run("import re\nkeep(re.escape('.'))")
    (process,) = filter(None, standard_calls._idle[os.getpid()].queue)
    process.send_signal(signal.SIGKILL)
    assert till.run("import re\nkeep(re.escape('+'))") == ["\\.", "\\+"]
    assert not psutil.pid_exists(process.pid)
