"""What a return type rules out is refused before a program runs, and nothing that Python would run is."""

import re

import pytest

from tests.engine.programs import typed_shop
from wayline.engine.programs.checks import names_of
from wayline.engine.programs.field_checks import wrong_fields
from wayline.engine.tools.tool import Toolbox
from wayline.state.programs.text import read_program

TOOLS = Toolbox.of(typed_shop.TOOLS)


def found(code):
    program = read_program(f"o = orders()[0]\n{code}")
    return wrong_fields(program.body, names_of(program, TOOLS), TOOLS)


@pytest.mark.parametrize(
    ("code", "way"),
    [
        ("o.status == 'settled'", "Compare o.status.value, or compare it with Status.PAID"),
        ("'open' != o['status']", "Status.OPEN"),
        ("o.get('status', '') in ['open', 'late']", "Status.OPEN"),
        ("o.status == 1", "never equals a number"),
        ("wanted = {'open'}; o.status in wanted", "o.status.value"),
        ("{'open': 1}.get(o.status)", "o.status.value"),
        ("match o.status:\n    case 'a' | 'b': pass", "o.status.value"),
        ("o.total > '30'", "Decimal('30')"),
        ("o.tax == '8'", "Decimal('8')"),
        ("'2026-01-01' <= o.due", "date.fromisoformat('2026-01-01')"),
        ("today = o.at.isoformat(); o.due < today", "o.due.isoformat()"),
        ("o.wait == 'P1D'", "a timedelta"),
        ("o['orderId'] == payment()['note']", "str(o['orderId'])"),
        ("'x' in [each.id for each in orders()]", "UUID('x')"),
        ("'2026' in o.due", "o.due.isoformat()"),
        ("o.at[:10]", "o.at.isoformat()"),
        ("o.at.startswith('2026')", "o.at.isoformat()"),
        ("o.at.replace('Z', '')", "o.at.isoformat()"),
        ("datetime.fromisoformat(o.at)", "a datetime already"),
        ("o.status.upper()", "o.status.value"),
        ("'Order ' + o.id", "str(o.id)"),
        ("''.join(each.id for each in orders())", "str(item)"),
        ("sorted(orders(), key=lambda o: o.due[:7])", "o.due.isoformat()"),
        ("json.dumps(payment())", "holds a Decimal"),
        ("o.total * 1.2", "Decimal('1.2')"),
        ("rate = 0.2; sum(line.price for line in o.lines) * (1 + rate)", "Decimal(str(1 + rate))"),
        ("[0.5 * total for status, total in totals().items()]", "Decimal('0.5')"),
        ("where()['x']", "where().x"),
        ("where().z", "no field 'z'"),
        ("size() == [1, 2]", "with a tuple"),
        ("o.tags[0]", "sorted(o.tags)"),
        ("stock().get('101', 0)", "int('101')"),
        ("str(101) in stock()", "an int for each key"),
        ("totals()['open']", "Status.OPEN"),
        ("o.is_big", "no method or property such as is_big"),
        ("o.lines[0].doubled()", "from these: sku, price"),
        ("o.model_dump_json()", "no method or property"),
        ("o.orderId", "Write o.id"),
        ("o['secret']", "no field 'secret'"),
        ("o.model_copy().totl", "Did you mean 'total'"),
        ("sku, price = o.lines[0]", "by name: sku, price"),
        ("len(o)", "len(o['lines'])"),
        ("orders()['id']", "is a list"),
        ("seen = set(o.tags); seen.add('x'); o.status == 'open'", "Status.OPEN"),
        ("for x in orders(): x.status == 'open'\nfor x in o.lines: x.sku", "Status.OPEN"),
    ],
)
def test_what_a_type_rules_out_is_refused_with_its_line_and_a_way(code, way):
    ((line, problem),) = found(code)
    assert line == 2 and way in problem


@pytest.mark.parametrize(
    "code",
    [
        "o.status == Status.OPEN and o.status.value == 'open' and o.status.name.lower() == 'open'",
        "o.tier == 'gold' and o.region.upper()[:2] == 'EA' and o.priority == 1",
        "o.status == 'open' or o.status == Status.OPEN",
        "o.status == 'open' or o.status.value == 'open'",
        "o.status in ('open', Status.OPEN)",
        "o.due != '' and o.due not in (None, '')",
        "o.due[:4] if isinstance(o.due, str) else o.due.year",
        "o.is_vip if hasattr(o, 'is_vip') else False",
        "o.total > 9.5 and o.total * 2 and float(o.total) * 1.2 and round(o.total) * 1.2",
        "'%s' % o.total, f'{o.id}'[:8], str(o.id)[:8], o.at.isoformat()[:10], o.id.hex[:8]",
        "o.at.replace(year=2027), o.at.date().replace(2027), o.total.normalize(), o.wait * 1.5",
        "payment()['amount'] * payment()['rate'], payment().get('on', 'never') == 'never'",
        "x, y = where(); where()[0] + where().y; where()._asdict()['x']; len(where())",
        "width, *rest = size(); size() == (1, 2); rest[:1]",
        "stock()[101], stock().get(101, 0), totals()[Status.OPEN]",
        "o.model_dump()['total'], o.model_dump(mode='json')['at'][:10], o.tax",
        "o.model_copy(update={'due': 'soon'}).due == 'soon'",
        "o.lines[0].card",
        "import json; json.dumps(payment(), default=str), json.dumps(stock()), json.dumps(o.priority)",
        "import json; p = payment(); del p['amount']; json.dumps(p)",
        "import json; p = payment(); p.pop('amount'); json.dumps(p)",
        "loose().status == 'open' and loose().more",
        "o.due = str(o.due); o.due[:4]",
        "o = o.model_dump(mode='json'); o['status'] == 'open'",
        "due = o.due\nif due: due = str(due)\ndue[:4]",
        "last = 'none'\nfor each in orders():\n    each.due != last\n    last = each.due",
        "due = o.due\ndef year(): return due[:4]\ndue = str(due); year()",
        "due = o.due\ndef fix():\n    global due\n    due = str(due)\nfix(); due[:4]",
        "(lambda o: o[:2])('abc'), [o[:2] for o in ['abc']]",
        "p = payment()\nfor key in p: p[key] = str(p[key])\np['amount'][:1]",
        "def texts(row):\n    for key in row: row[key] = str(row[key])\np = payment(); texts(p); p['amount'][:1]",
        "seen = ['none']\nfor each in orders():\n    each.id in seen or seen.append(each.id)",
    ],
)
def test_what_python_runs_is_not_refused(code):
    exec(f"o = orders()[0]\n{code}", dict(vars(typed_shop)))  # noqa: S102
    assert found(code) == []


def test_a_model_is_read_by_name_or_alias_as_a_dict_is():
    assert found("o['id'], o['orderId'], o.get('orderId'), o.get('other', 0), o.keys(), o.values(), o.items()") == []
    assert re.match("o has no field 'other'", found("o.get('other')")[0][1])


def test_an_input_has_the_type_that_it_is_annotated_with():
    program = read_program("def plan(since: date | None, day: str | date):\n    return since[:7], day[:7]")
    ((line, problem),) = wrong_fields(program.body, names_of(program, TOOLS), TOOLS, program.annotations)
    assert line == 2 and "since.isoformat()" in problem
