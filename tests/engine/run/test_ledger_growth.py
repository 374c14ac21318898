"""A write's checks do not go through all the equal writes before it."""

import itertools

import pytest

from wayline import Plan, ToolPolicy, build_agent
from wayline.engine.run.ledger import Ledger
from wayline.testing import ScriptedModel


@pytest.mark.parametrize("fails", [lambda n: n == 0, lambda n: n % 2, lambda n: True], ids=["once", "often", "always"])
def test_a_loop_of_one_write_that_has_failed_looks_at_few_lines(monkeypatch, fails):
    counter, looked_at = itertools.count(), []

    def counting(lookup):
        return lambda *args, **options: (found := lookup(*args, **options), looked_at.extend(found))[0]

    for name in ("same_call", "open_tries"):
        monkeypatch.setattr(Ledger, name, counting(getattr(Ledger, name)))

    @ToolPolicy(fails_with=[ValueError])
    def take_job() -> int:
        if fails(n := next(counter)):
            raise ValueError("busy")
        return n

    program = "for _ in range(100):\n    try:\n        take_job()\n    except ValueError:\n        pass\nanswer = 'ok'"
    ledger = build_agent(ScriptedModel(), [take_job], plan=Plan.from_python(program)).invoke("go")["ledger"]
    assert [write.status for write in ledger] == ["failed" if fails(n) else "done" for n in range(100)]
    assert all((one.key == after.key) == (one.status == "failed") for one, after in itertools.pairwise(ledger))
    assert len(looked_at) < 1000
