"""The table of verbs: one entry is enough for a verb to be offered, checked, run and drawn."""

import pytest

from tests.kit import said
from wayline import Plan, build_agent
from wayline.engine.programs.verbs import VERBS, Verb
from wayline.errors import AuthorError
from wayline.state.calls import Outcome
from wayline.state.programs.text import VERB_EFFECTS
from wayline.testing import ScriptedModel
from wayline.view import draw


@pytest.fixture
def shout(monkeypatch):
    def shout(text: str, times: int = 1) -> str: ...

    async def run(setup, scope, text, times=1):
        return Outcome("done", text.upper() * times)

    verb = Verb(shout, prompt_line=lambda prompts: "`shout(text)` is loud.", drawn_as="model", run=run)
    monkeypatch.setitem(VERB_EFFECTS, "shout", "reads")
    monkeypatch.setitem(VERBS, "shout", verb)


def test_every_verb_has_an_effect_and_every_call_has_a_way_to_run():
    assert VERBS.keys() == VERB_EFFECTS.keys()
    assert all((verb.run is verb.wait is None) == (verb.effect in ("ends", "groups")) for verb in VERBS.values())


def test_a_new_entry_is_offered_to_the_planner_and_runs(shout):
    model = ScriptedModel(["```python\nanswer = shout('a', times=2) + ''.join(map(shout, 'bc'))\n```"])
    assert build_agent(model, [], strategy="hybrid").invoke("Go.")["answer"] == "AABC"
    assert "`shout(text)` is loud." in said(model.requests[0])


def test_a_new_entry_is_checked_and_drawn(shout):
    with pytest.raises(AuthorError, match=r"write it as shout\(text, times\)"):
        build_agent(ScriptedModel([]), [], plan=Plan.from_python("answer = shout(loud=True)"))
    assert "line 1 · shout" in draw(Plan.from_python("answer = shout('a')"))._repr_mimebundle_()["image/svg+xml"]
