"""Calls of one subagent that run side by side have different paths."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.graphs.test_agent_nodes import approved, mailed, mailer
from tests.kit import THREAD, Shop
from wayline import build_agent
from wayline.testing import ScriptedModel, call
from wayline.view.rows import walk
from wayline.view.run import RunView


def test_two_calls_in_one_reply_keep_their_paths_across_a_pause_and_their_rows():
    clerk = mailer(Shop(), name="clerk", description="Mails.")
    model = ScriptedModel([[call("clerk", task="Ann"), call("clerk", task="Bob")], "Sent."])
    lead = build_agent(model, [clerk], approve=["mail"], checkpointer=InMemorySaver())
    before, after = approved(lead, {"task": "Mail them."})
    paths = {event.task: event.path for event in before if event.kind == "start" and event.path}
    ids = {event.args["task"]: event.id for event in before if event.kind == "call" and not event.path}
    assert paths == mailed(after)
    first, second = sorted(paths, key=paths.get)
    assert (paths[first], paths[second]) == (("clerk",), (f"clerk[{ids[second]}]",))
    rows = [row for row in walk(RunView(lead.get_state(THREAD).values).rows) if row.label.startswith("clerk")]
    assert {row.label: [each.label for each in walk(row.inside) if each.kind == "call"] for row in rows} == {
        f'clerk(task="{to}")': [f'mail(to="{to}")'] for to in paths
    }


@pytest.mark.parametrize("strategy", ["react", "rewoo"])
def test_a_programs_calls_differ_too_and_a_later_turn_has_the_plain_name(run, strategy):
    clerk = mailer(Shop(), name="clerk", description="Mails.")
    turns = [call("clerk", task="Ann"), call("clerk", task="Bob"), "Sent."]
    script = turns if strategy == "react" else ["sent = [clerk(to) for to in ('Ann', 'Bob')]", "Sent."]
    result = run(build_agent(ScriptedModel(script), [clerk], strategy=strategy), "Mail them.")
    assert len({write.path for write in result["ledger"]}) == (1 if strategy == "react" else 2)
