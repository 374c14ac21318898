"""Random programs, the world that they act on, and what CPython makes of them."""

import random
import textwrap
import threading

from tests.engine.programs import typed
from wayline import ToolPolicy, parallel

NUMBERS = [
    "a",
    "b",
    "{k}",
    "len(xs)",
    "({n} + {n})",
    "({n} * 2 % 7)",
    "get({n})",
    "get(key={n})",
    "put({n}, {n})",
    "note(f'{{a}}:{{b:03d}}')",
    "risky({n})",
    "helper({n})",
    "({n} if {c} else {n})",
    "({n} and {n})",
    "sum({l})",
    "sum(get(x) for x in {l})",
    "max({l}, default=0)",
    "min({l}, key=lambda x: get(x), default=1)",
    "next((x for x in {l} if put(x, 1) > 2), 0)",
    "(lambda y: get(y) + a)({n})",
    "d.get({n}, 0)",
    "sum(parallel(get({k}), get(a)))",
    "int({m}) % 9",
    "({t} - {t}).seconds // 3600",
    "stock().get({n}, 0)",
]
MONEY = ["m", "price({k})", "Decimal('1.05')", "({m} + {m})", "({m} * {n})", "line({n}).price", "max({m}, {m})"]
TIMES = [
    "t",
    "slot({k})",
    "slot(a)",
    "({t} + timedelta(hours={n}))",
    "({t} - timedelta(days={k}))",
    "{t}.astimezone(ZoneInfo('Europe/Berlin'))",
    "{t}.replace(hour={k})",
    "min({t}, {t})",
]
VALUES = [
    "v",
    "thing({k})",
    "thing(a)",
    "thing({n})",
    "keep({v})",
    "[{v}, {m}]",
    "({t}, {v})",
    "{{{m}: {v}, {k}: None}}",
    "[thing(x) for x in {l}]",
    "line({n})",
]
LISTS = [
    "xs",
    "xs[:2]",
    "rows({n})",
    "[{n}, {n}]",
    "list(range({k}))",
    "[get(x) for x in {l}]",
    "[put(id, 1) for id in {l}]",
    "[risky(x) + get(x) for x in {l} if get(x) % 2]",
    "[get(get(x) + y) for x in {l} for y in rows(x)][:3]",
    "sorted({l}, key=get)",
    "sorted({l}, key=lambda x: -put(x, 0))",
    "sorted({{get(x) for x in {l}}})",
    "list({{x: get(x) for x in {l}}}.values())",
    "list(map(helper, {l}))",
    "list(filter(lambda x: get(x) > 1, {l}))",
    "[x + y for x, y in zip({l}, {l})]",
    "parallel(get(x) for x in {l})",
]
CONDITIONS = [
    "{n} > {n}",
    "{n} % 2 == 0",
    "{n} in {l}",
    "not {l}",
    "({c} or {c})",
    "any(put(x, 1) > 2 for x in {l})",
    "all(get(x) for x in {l})",
    "{m} > {m}",
    "{t} < {t}",
    "not {v}",
    "line({n}).status.name == 'PAID'",
]
SIMPLE = [
    "a = {n}",
    "b = {n}",
    "a = get({k})\nb = get({k})",
    "a = put({k}, {k})",
    "b = get(a)",
    "put(a, b)",
    "put({n}, {n})",
    "note(str({l}))",
    "a, b = b, {n}",
    "a += {n}",
    "xs = rows({k})",
    "xs = list({l})[:4]",
    "ys = xs\nys[:1] = [{n}]",
    "xs.sort(key=lambda x: get(x))",
    "d[{n}] = {n}",
    "seen.append({n})",
    "m = {m}",
    "m += {m}",
    "t = {t}",
    "v = {v}",
    "v = thing({k})\nkeep(v)",
    "keep({v})",
    "keep([{m}, {t}])",
    "note(f'{{m:,.2f}} {{t:%H:%M %Z}}')",
    "sign({v})",
]
COMPOUND = [
    "if {c}:\n{b}",
    "if {c}:\n{b}\nelif {c}:\n{b}\nelse:\n{b}",
    "if {c}:\n    return [a, {n}]",
    "for b in list({l}):\n{b}",
    "for a, b in enumerate(list({l})):\n    if {c}:\n        continue\n{b}",
    "for a in list({l}):\n{b}\n    if {c}:\n        break\nelse:\n{b}",
    "turns = 0\nwhile turns < 2 and {c}:\n    turns += 1\n    a = {n}",
    "try:\n{b}\n    risky({n})\nexcept ValueError as error:\n    note(str(error))\n{b}",
    "try:\n{b}\nfinally:\n    put(0, 1)",
]
OPENING = """\
from datetime import timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo
m, t, v = Decimal(1), slot(0), thing(0)
a, b, xs, d, seen = 1, 2, [3, 1], {}, []
def helper(n):
    if get(n) % 2:
        return put(n, 1)
    return n"""


class Parts(dict):
    """Fills in each place of a template anew."""

    def __init__(self, chance, depth):
        self.chance, self.depth = chance, depth

    def __missing__(self, kind):
        if kind == "k":
            return self.chance.randrange(5)
        if kind == "b":
            return textwrap.indent(statements(self.chance, self.depth - 1, 2), "    ")
        forms = {"n": NUMBERS, "l": LISTS, "c": CONDITIONS, "m": MONEY, "t": TIMES, "v": VALUES}[kind]
        return self.chance.choice(forms if self.depth > 0 else forms[:3]).format_map(Parts(self.chance, self.depth - 1))


def statements(chance, depth, most):
    forms = [chance.choice(COMPOUND if depth > 0 and chance.random() < 0.4 else SIMPLE) for _ in range(most)]
    return "\n".join(form.format_map(Parts(chance, depth)) for form in forms[: chance.randint(1, most)])


def program(chance):
    body = "\n".join(
        [OPENING, statements(chance, 2, 6), "keep([m, t, v])", "return [a, b, xs, sorted(d.items()), seen]"]
    )
    return f"def generated():\n{textwrap.indent(body, '    ')}\n"


class Crash(BaseException):
    """Nothing catches it, as nothing would a kill."""


class World:
    """Reads see the writes before them. It crashes at the calls that `crashes` numbers."""

    def __init__(self, seed, crashes=()):
        self.seed = seed
        self.cells, self.writes, self.results = [0, 1, 2, 3], [], {}
        self.crashes, self.calls, self.lock = set(crashes), 0, threading.Lock()

    def _may_crash(self):
        with self.lock:
            self.calls += 1
            if self.calls in self.crashes:
                raise Crash

    def tools(self):
        @ToolPolicy(read_only=True)
        def get(key: int) -> int:
            self._may_crash()
            return self.cells[key % 4]

        @ToolPolicy(read_only=True)
        def rows(count: int) -> list[int]:
            self._may_crash()
            return self.cells[: count % 4]

        @ToolPolicy(read_only=True)
        def risky(key: int) -> int:
            if key % 7 == 3:
                raise ValueError(f"no {key}")
            return key

        def put(key: int, amount: int, idempotency_key: str = "") -> int:
            self._may_crash()
            if not idempotency_key or idempotency_key not in self.results:
                self.cells[key % 4] = self.results[idempotency_key] = (self.cells[key % 4] + amount) % 9
                self.writes.append(("put", key, amount))
            self._may_crash()
            return self.results[idempotency_key]

        def note(text: str) -> int:
            self.writes.append(("note", text))
            return len(self.writes)

        def drawn(make, key):
            self._may_crash()
            return make(random.Random(f"{self.seed} {key}"))

        @ToolPolicy(read_only=True)
        def price(key: int):
            return drawn(typed.money, key)

        @ToolPolicy(read_only=True)
        def slot(key: int):
            return drawn(typed.moment, key)

        @ToolPolicy(read_only=True)
        def thing(key: int):
            return drawn(typed.value, key)

        @ToolPolicy(read_only=True)
        def line(key: int) -> typed.Line:
            return typed.Line(sku="a", price=drawn(typed.money, key), status=list(typed.Status)[key % 2])

        @ToolPolicy(read_only=True)
        def stock() -> dict[int, int]:
            return dict(enumerate(self.cells))

        def keep(value, idempotency_key: str = ""):
            self._may_crash()
            if not idempotency_key or idempotency_key not in self.results:
                self.results[idempotency_key] = None
                self.writes.append(("keep", typed.exactly(value)))
            self._may_crash()
            return value

        def sign(value) -> None:
            self.writes.append(("sign", typed.exactly(value)))

        return [get, rows, risky, put, note, price, slot, thing, line, stock, keep, sign]


def in_cpython(text, seed):
    """The answer, or None if it raised, and the writes."""
    world = World(seed)
    names = {tool.__name__: tool for tool in world.tools()} | {"parallel": parallel}
    exec(text, names)  # noqa: S102
    try:
        return names["generated"](), world.writes
    except ValueError:
        return None, world.writes
