import csv
import io
import json

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from tests.conftest import ROOT
from wayline import build_agent, compare, scorers
from wayline.comparing.running import saved_lines
from wayline.comparing.tasks import read_tasks
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel


def tasks(count):
    return [{"task": f"Say {n}", "expected": n} for n in range(count)]


def parrot(right=lambda n: True, padding=0):
    def reply(messages):
        n = int(messages[-1].text.split()[1])
        return f"It is {n if right(n) else -1}."

    return build_agent(ScriptedModel(reply), instructions="word " * padding)


def test_rows_and_the_choice():
    agents = {"dear": parrot(padding=500), "fair": parrot(lambda n: n > 0, 100), "poor": parrot(lambda n: n % 2)}
    report = compare(agents, tasks(40), repeats=2)
    assert [(row.name, row.accuracy, row.model_calls, row.usd) for row in report.rows] == [
        ("dear", 1, 1, None),
        ("fair", 0.975, 1, None),
        ("poor", 0.5, 1, None),
    ]
    poor = report.rows[2]
    assert (round(poor.low, 3), round(poor.high, 3), poor.stop_reasons) == (0.352, 0.648, {"done": 80})
    assert 0 < poor.seconds <= poor.p95_seconds and poor.tokens < report.rows[1].tokens
    assert report.choice == "fair" and "Use fair" in str(report) and json.loads(report.to_json())["choice"] == "fair"


@pytest.mark.parametrize("count", [3, 12])
def test_a_small_sample_names_nobody(count):
    report = compare({"dear": parrot(padding=500), "cheap": parrot(lambda n: n > 1)}, tasks(count))
    assert report.choice is None and "too small to tell" in report.verdict


def test_a_failing_task_does_not_end_it_and_a_killed_comparison_goes_on(tmp_path):
    broken = {3}
    agent = parrot(lambda n: 1 / (n not in broken))
    report = compare({"a": agent}, tasks(6), save=(path := tmp_path / "saved.jsonl"), concurrency=1)
    assert report.rows[0].stop_reasons == {"done": 5, "error": 1}
    path.write_bytes(path.read_bytes()[:-40])
    broken.clear(), agent.setup.model.requests.clear()
    report = compare({"a": agent}, tasks(6), save=path)
    assert sorted(request[-1].text for request in agent.setup.model.requests) == ["Say 3", "Say 5"]
    assert report.rows[0].accuracy == 1 and report.trials[0].result["trace"][1].task == "Say 0"
    assert compare({"a": parrot(lambda n: False, padding=1)}, tasks(6), save=path).rows[0].accuracy == 0


def test_another_file_is_not_written_to(tmp_path):
    (path := tmp_path / "tasks.jsonl").write_text('{"task": "a", "expected": "b"}')
    with pytest.raises(AuthorError, match="not a saved comparison"):
        compare({"a": parrot()}, path, save=path)
    assert path.read_text() == '{"task": "a", "expected": "b"}'


def test_any_graph_over_messages_and_a_scorer_of_ones_own():
    graph = (
        StateGraph(MessagesState)
        .add_node("n", lambda state: {"messages": [("ai", "1")]})
        .add_edge(START, "n")
        .compile()
    )
    report = compare({"plain": graph}, tasks(3), scorer=lambda answer, expected, task: task.endswith(answer) / expected)
    assert ([t.score for t in report.trials], report.rows[0].stop_reasons) == ([0, 1, 0], {"done": 2, "unscored": 1})


def test_text_stays_text_in_csv_and_html():
    agent = build_agent(ScriptedModel(lambda messages: "=cmd|<script>"))
    report = compare({"@a": agent}, [{"task": "+1", "expected": "-x"}])
    row = next(csv.DictReader(io.StringIO(report.to_csv())))
    assert [row[key] for key in ("agent", "task", "expected", "answer")] == ["'@a", "'+1", "'-x", "'=cmd|<script>"]
    html = report._repr_mimebundle_()["text/html"]
    assert "<script>" not in html and "&lt;script&gt;" in html


def test_no_escape_code_is_printed_and_half_an_emoji_is_saved(tmp_path):
    text = "Cut \x1b[2J \ud83d"
    report = compare(
        {text: build_agent(ScriptedModel([text]))}, [{"task": text, "expected": text}], save=tmp_path / "r"
    )
    assert "\x1b" not in str(report) and str(report).encode()
    saved = {kind: report.save(tmp_path / f"a.{kind}").read_text("utf-8") for kind in ("csv", "json", "html")}
    assert json.loads(saved["json"])["trials"][0]["task"] == text and all("Cut" in each for each in saved.values())


@pytest.mark.parametrize(
    ("task", "expected", "answer", "mark"),
    [
        ("Which is warmer, Oslo or Cairo?", "Cairo", "Oslo is warmer than Cairo.", "unconfirmed"),
        ("Which is warmer, Oslo or Cairo?", "Cairo", "Oslo or Cairo", "unconfirmed"),
        ("Which is warmer, Oslo or Cairo?", "Cairo", "**Cairo**.", "right"),
        ("Which is warmer, Oslo or Cairo?", "Cairo", "Oslo", "wrong"),
        ("Is 391 a prime?", "no", "Yes, it has no divisors.", "unconfirmed"),
        ("What is 12 / 2 - 4?", 2, "12 / 2 - 4 = 8", "unconfirmed"),
        ("What is 17 * 23? Do not guess.", 391, "It is not 391.", "unconfirmed"),
        ("What is 17 * 23? Do not guess.", 391, "not 391", "unconfirmed"),
        ("What is 17 * 23?", 391, "390 or 391", "unconfirmed"),
        ("What is 17 * 23?", 391, "17 * 23 > 391", "unconfirmed"),
        ("What is 17 * 23?", 391, "17 * 23 = 391", "right"),
        ("What is 17 * 23?", [390, 391], "The answer is 391.", "right"),
        ("What is the capital of Peru?", "Lima", "Lima is the capital of Peru.", "right"),
        ("What do 3 bolts cost?", 36, "3 bolts cost $36.", "right"),
        ("Which language?", "C", "C++", "unconfirmed"),
    ],
)
def test_by_default_a_mention_is_unconfirmed(task, expected, answer, mark):
    report = compare({"a": build_agent(ScriptedModel([answer]))}, [{"task": task, "expected": expected}])
    assert (report.rows[0].accuracy, report.rows[0].unconfirmed) == (mark == "right", mark == "unconfirmed")
    assert str(report).splitlines()[4].startswith(mark) and f">{mark}</b>" in report._repr_mimebundle_()["text/html"]
    assert json.loads(report.to_json())["trials"][0]["unconfirmed"] == (mark == "unconfirmed")


def test_no_agent_is_chosen_if_unconfirmed_answers_could_change_the_choice():
    def wordy(padding):
        return build_agent(
            ScriptedModel(lambda messages: f"You said: {messages[-1].text}"), instructions="a " * padding
        )

    report = compare({"terse": parrot(padding=100), "wordy": wordy(0)}, tasks(40))
    assert report.choice is None and "depends on the unconfirmed" in report.verdict and not report.results("wordy")
    assert compare({"terse": parrot(), "wordy": wordy(100)}, tasks(40)).choice == "terse"


def test_saved_runs_keep_their_latest_score(tmp_path):
    agents, path = {"a": build_agent(ScriptedModel(["I say 0, then."]))}, tmp_path / "runs.jsonl"
    for scorer, score in [("match", 0), ("contains", 1), ("match", 0)]:
        assert compare(agents, tasks(1), scorer=scorer, save=path).rows[0].stop_reasons == {"done": 1}
        assert [entry["score"] for entry in saved_lines(path)] == [score]


def test_a_file_that_a_release_saved_is_added_to(tmp_path):
    old = (ROOT / "tests/stored/v1/runs.jsonl").read_bytes()
    (path := tmp_path / "runs.jsonl").write_bytes(old)
    assert compare({"react": parrot()}, tasks(1), save=path).rows[0].accuracy == 1
    assert path.read_bytes().startswith(old) and len(saved_lines(path)) == 2


DIFFERENT = [
    *[("C#", "C++"), ("C", "C#"), ("A+", "A-"), ("O-", "O"), ("x < 5", "x > 5"), ("$5", "€5"), ("-$5", "$5")],
    *[
        ("2+3", "2*3"),
        ("👍", "👎"),
        (") ]", "] )"),
        ("Vitamin A", "Vitamin"),
        (".5", 5),
        ("007", 7),
        ("कि", "का"),
        ("", "?"),
    ],
]
ALIKE = [("c#.", "C#"), ("(A)", "A"), ("$1,200", 1200), ("50%", 50), ("`x-y`", "X y"), (".5", 0.5), ("−5.0", -5)]


@pytest.mark.parametrize(
    ("scorer", "answer", "expected", "score"),
    [
        *[(scorers.contains, answer, 83, 0) for answer in ("830", "8.3", "83.5", "1,083", "-83", "A83", "0.83")],
        *[
            (scorers.contains, answer, "83", 1)
            for answer in ("It is 83.", "83.0%", "温度是８３度", "$83", "83kg", "100-83")
        ],
        (scorers.contains, "1,234 in all", 1234, 1),
        (scorers.contains, "I think NEW  York.", "New York", 1),
        (scorers.contains, "Yorkshire", "York", 0),
        (scorers.contains, "答案是北京市", "北京", 1),
        (scorers.contains, "在Oslo更冷", "Oslo", 1),
        (scorers.exact, "The Beatles!", "beatles", 1),
        (scorers.exact, "-5", 5, 0),
        *[(scorers.exact, *pair, 0) for pair in DIFFERENT],
        *[(scorers.exact, *pair, 1) for pair in ALIKE],
        (scorers.f1, "C#", "C++", 0.4),
        (scorers.f1, "Stanley Hall", "G. Stanley Hall", 0.8),
        (scorers.number(0.1), "from 9 to 3.14", 3.2, 1),
        (scorers.number(0.01), "3.14", 3.2, 0),
    ],
)
def test_scorers(scorer, answer, expected, score):
    assert scorer(answer, expected) == score


def test_a_model_judge():
    assert scorers.judge(ScriptedModel([{"right": True}]))("Paris", "paris", "Capital?") == 1


CLEAN = [{"task": "北京, 温度?", "expected": "3.5"}, {"task": "Two", "expected": "no"}]
BIG_BENCH = [{"input": each["task"], "target": each["expected"]} for each in CLEAN]
CSV = 'task,expected\n"北京, 温度?",3.5\nTwo,no\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV.encode("utf-8-sig")),
        ("a.csv", CSV.encode("gbk")),
        ("a.CSV", CSV.replace("\n", "\r\n").encode("utf-16")),
        ("a.csv", "My tasks;;\n\n Question ;EXPECTED;\n北京, 温度?;3,5;\n;;\nTwo;no;\n".encode()),
        ("a.jsonl", "\n\n".join(map(json.dumps, CLEAN)).encode()),
        ("a.json", json.dumps({"Tasks": CLEAN}, indent=2).encode()),
        ("a.json", json.dumps({"canary": "x", "examples": BIG_BENCH}).encode()),
        ("a.yaml", "- Task: 北京, 温度?\n  expected: '3.5'\n- {task: Two, answer: no}".encode()),
    ],
)
def test_task_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_tasks(tmp_path / name) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "task,expected\na,b\nOslo, or Lima?,Oslo", "line 3: there are more cells"),
        ("a.csv", "task;expected\na;1,234", "line 2: 1,234 could be thousands"),
        ("a.csv", "task,expected\n\na,", "line 3: 'expected' is missing"),
        ("a.csv", "a,b\nc,d", "no header row"),
        ("a.csv", "question,prompt,answer\na,b,c", "both 'question' and 'prompt'"),
        ("a.jsonl", '{"task": "a", "expected": 1}\n{"task": }', "line 2: this is not JSON"),
        ("a.yaml", "- task: Where is order #12 now\n  expected: a", "line 1"),
        ("a.json", '{"train": [{}], "test": [{}]}', "both 'train' and 'test' could be the list"),
        ("a.json", '{"context": {}, "tasks": [{}]}', "'context' stands beside the list"),
        ("a.json", '{"rows": [{"q": "a", "answer": 1}]}', "task 1: 'task' is missing.* also has 'q'"),
        ("a.jsonl", '{"task": "a", "expected": 1, "contxt": {}}', "'contxt' would have no effect. Use 'context'"),
        ("a.jsonl", '{"task": "a", "expected": 1, "input": {}}', "'input' would have no effect. Use 'inputs'"),
        ("a.jsonl", '{"task": "a", "expected": 1, "context": "A passage."}', "'context' must be an object"),
        ("a.csv", "task,inputs.page,expected\na,b,c", "line 2: 'inputs.page' would have no effect"),
        ("a.csv", "inputs,expected\n{'page': 1},c", "line 2: 'inputs' is not one JSON object"),
        ("a.jsonl", "", "holds no tasks"),
    ],
)
def test_an_unclear_task_file_names_the_line_and_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(AuthorError, match=message):
        read_tasks(tmp_path / name)
