import pytest

from wayline import build_agent, compare
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel, call

TASKS = [
    {"task": "Refund A1", "expected": 'refund(order="A1")'},
    {"task": "Refund <b>B2</b> B2", "expected": [{"tool": "refund", "args": {"order": "B2"}}]},
    {"task": "Do not refund C3", "expected": []},
]


@pytest.fixture
def refunded():
    return []


@pytest.fixture
def agents(refunded):
    def refund(order: str, note: str = "") -> str:
        """Refund an order."""
        refunded.append(order)
        return "ok"

    def agent(is_careful):
        def reply(messages):
            task = messages[-1].text
            if messages[-1].type == "tool" or (is_careful and "not" in task):
                return "Done."
            return call("refund", order=task.split()[-1], note="sorry")

        return build_agent(ScriptedModel(reply), [refund])

    return {"careful": agent(True), "eager": agent(False)}


def test_runs_are_scored_by_their_writes_and_shown_in_a_grid(agents, tmp_path):
    for _ in range(2):  # the second time, from the file
        report = compare(agents, TASKS, scorer="writes", save=tmp_path / "runs.jsonl")
        assert [scores for _, scores in report.grid] == [{"careful": 1, "eager": eager} for eager in (1, 1, 0)]
    assert "right    wrong  Do not refund C3" in str(report)
    page = report.save(tmp_path / "report.html").read_text()
    assert "Tasks by agents" in page and "<b>B2" not in page


def test_the_world_is_reset_before_each_run_and_its_score_is_kept(agents, refunded, tmp_path):
    def in_the_books(answer, expected):
        return refunded == expected

    def measured(tasks):
        report = compare(agents, tasks, scorer=in_the_books, reset=refunded.clear, save=tmp_path / "runs.jsonl")
        return [row.accuracy for row in report.rows]

    tasks = [{"task": "Refund A1", "expected": ["A1"]}, {"task": "Do not refund C3", "expected": []}]
    assert measured(tasks) == [1, 0.5]
    refunded[:] = ["untouched"]
    assert measured(tasks) == [1, 0.5] and refunded == ["untouched"]
    assert measured([{"task": "Refund A1", "expected": ["A2"]}]) == [0, 0]


def test_a_scorer_can_take_the_writes(agents):
    report = compare(agents, TASKS[2:], scorer=lambda answer, expected, writes: not writes)
    assert [row.accuracy for row in report.rows] == [1, 0]


@pytest.mark.parametrize("expected", ["refund('A1')", "a refund", 5, {"order": "A1"}])
def test_what_is_no_call_is_refused_before_anything_runs(agents, refunded, expected):
    with pytest.raises(AuthorError, match=r"Task 2: .* is not a call"):
        compare(agents, [TASKS[0], {"task": "Refund A1", "expected": expected}], scorer="writes")
    assert not refunded


@pytest.mark.parametrize(
    ("made", "score"),
    [
        ([("A1", "late"), ("A1", "broken")], 1),
        ([("A1", "broken"), ("A1", "late")], 1),
        ([("A1", "late"), ("B2", "broken")], 0),
    ],
)
def test_a_write_that_fits_two_expected_calls_counts_for_the_one_that_needs_it(made, score):
    def refund(order: str, note: str) -> str:
        """Refund an order."""
        return "ok"

    model = ScriptedModel([*(call("refund", order=order, note=note) for order, note in made), "Done."])
    tasks = [{"task": "Refund", "expected": ['refund(order="A1")', 'refund(note="late")']}]
    assert compare({"agent": build_agent(model, [refund])}, tasks, scorer="writes").rows[0].accuracy == score
