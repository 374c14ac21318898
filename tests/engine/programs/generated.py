"""Random programs, the world that they act on, and what CPython makes of them."""

import textwrap
import threading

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
        forms = {"n": NUMBERS, "l": LISTS, "c": CONDITIONS}[kind]
        return self.chance.choice(forms if self.depth > 0 else forms[:3]).format_map(Parts(self.chance, self.depth - 1))


def statements(chance, depth, most):
    forms = [chance.choice(COMPOUND if depth > 0 and chance.random() < 0.4 else SIMPLE) for _ in range(most)]
    return "\n".join(form.format_map(Parts(chance, depth)) for form in forms[: chance.randint(1, most)])


def program(chance):
    body = "\n".join([OPENING, statements(chance, 2, 6), "return [a, b, xs, sorted(d.items()), seen]"])
    return f"def generated():\n{textwrap.indent(body, '    ')}\n"


class Crash(BaseException):
    """Nothing catches it, as nothing would a kill."""


class World:
    """Reads see the writes before them. It crashes at the calls that `crashes` numbers."""

    def __init__(self, crashes=()):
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

        return [get, rows, risky, put, note]


def in_cpython(text):
    """The answer, or None if it raised, and the writes."""
    world = World()
    names = {tool.__name__: tool for tool in world.tools()} | {"parallel": parallel}
    exec(text, names)  # noqa: S102
    try:
        return names["generated"](), world.writes
    except ValueError:
        return None, world.writes
