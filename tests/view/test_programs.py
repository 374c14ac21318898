from xml.etree import ElementTree

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.kit import THREAD, Shop
from tests.view.chasing import CHASE, chased
from wayline import Budget, Plan, ToolPolicy, build_agent, draw, extras
from wayline.testing import ScriptedModel
from wayline.view import live
from wayline.view.flow import Flow
from wayline.view.run import RunView

SVG = "{http://www.w3.org/2000/svg}"


def texts(svg):
    return [node.text or "" for node in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def faint_texts(svg):
    groups = (group for group in ElementTree.fromstring(svg).iter(f"{SVG}g") if group.get("opacity"))
    return {node.text for group in groups for node in group.iter(f"{SVG}text")}


def ran(program, *tools, **options):
    agent = build_agent(
        ScriptedModel(lambda messages: "ok"), [*Shop().tools, *tools], plan=Plan.from_python(program), **options
    )
    return agent.invoke({"task": "go"})


def boxes(result, number=-1):
    return {shape.label: shape.status for shape in list(RunView(result).plans())[number].diagram.walk()}


def edges(diagram):
    return {(edge.start.label, edge.label, edge.end.label) for edge in diagram.edges}


def test_a_program_is_drawn_as_its_calls_loops_and_branches():
    diagram = Flow(Plan.from_python(CHASE)).diagram
    (loop,) = (shape for shape in diagram.shapes if shape.inside)
    assert loop.note == "for invoice, who in zip(late, customers)"
    assert [shape.kind for shape in loop.inside] == ["model", "agent", "tools"]
    assert edges(diagram) == {
        ("start", "", "line 3 · overdue"),
        ("line 3 · overdue", "", "line 4 · customer"),
        ("line 4 · customer", "", "line 5 · loop"),
        ("line 6 · llm", "yes", "line 7 · react"),
        ("line 6 · llm", "no", "line 9 · remind"),
        ("line 5 · loop", "", "line 10 · return"),
    }
    picture = draw(Plan.from_python(CHASE))
    assert "line 5 · loop" in texts(picture.svg) and not faint_texts(picture.svg)
    assert 'subgraph n3["line 5 · loop · for invoice' in picture.mermaid


def test_plain_statements_share_a_box_and_a_helper_is_drawn_once():
    program = "def cost(x):\n    return price(x) * 2\na = 1\nb = 2\nc = cost(a)\nanswer = list(map(cost, [b]))"
    diagram = Flow(Plan.from_python(program)).diagram
    assert ("lines 3–4", "a = 1\nb = 2") in [(shape.label, shape.note) for shape in diagram.shapes]
    assert [shape.label for shape in diagram.walk()].count("line 2 · price") == 1
    assert [edge.start.label for edge in diagram.edges if edge.style == "uses"] == ["line 5 · cost", "line 6 · cost"]


@pytest.mark.parametrize(
    "program",
    [
        "def f(n):\n    return f(n - 1) if n else look(n)\nanswer = f(3)",
        "for x in xs():\n    continue\nelse:\n    tell()",
        "while more():\n    try:\n        break\n    finally:\n        tell()",
        "match look():\n    case 1 if task:\n        tell()\n    case _:\n        pass",
        "with opened() as file:\n    answer = parallel(a(b(x)) for x in parallel(c(), d()))",
        "def plan():\n    return 1\n    for x in []:\n        tell()",
        "price = price('lamp'); tell(price)",
        "\n".join(f"if x{n} := look({n}):\n    tell({n})" for n in range(400)),
    ],
    ids=["recursion", "else", "finally", "match", "with", "dead code", "one line", "long"],
)
def test_any_program_can_be_drawn(program):
    picture = draw(Plan.from_python(program))
    assert 2 < len(texts(picture.svg)) < 1000 and picture.mermaid


def test_a_run_shows_counts_and_the_branch_not_taken():
    picture = draw(chased())
    assert {"line 5 · loop ×12", "line 6 · llm ×12", "no ×12", "line 9 · remind ×12"} <= set(texts(picture.svg))
    assert {text for text in faint_texts(picture.svg) if not text.startswith("react(")} == {
        "yes: not taken",
        "line 7 · react",
    }
    assert "style n5 opacity" in picture.mermaid and "loop ×12" in picture.mermaid
    assert '<tr class="faint"><td class="muted">7</td>' in picture.html and '"ledger":[{' in picture.html


def test_the_failing_line_is_marked_and_what_follows_is_faint():
    result = ran('for sku in ["K7", "??", "M2"]:\n    stock(sku)\n    n = 1\nanswer = "all there"')
    assert boxes(result, 0) == {
        "start": "",
        "line 1 · loop ×2": "done",
        "line 2 · stock ×2 · 1 failed": "failed",
        "line 3": "done",
        "line 4": "not run",
        "answer": "not run",
    }
    assert '<tr class="stop"><td class="muted">2</td>' in draw(result).html


def test_a_failure_in_fixed_code_has_a_box_of_its_own():
    shown = boxes(ran("a = 1\nb = 0\nc = a / b\nanswer = c"), 0)
    assert [shown[label] for label in ("lines 1–2", "line 3 · failed", "line 4")] == ["done", "failed", "not run"]


def test_nothing_after_a_failure_in_a_helper_is_said_to_have_run():
    shown = boxes(ran("def count(sku):\n    return stock(sku)\nn = 1\nn = count('??')\nanswer = n + 1"), 0)
    assert (shown["line 3"], shown["line 2 · stock ×1 · failed"]) == ("done", "failed") and shown["line 5"] != "done"


def test_counts_that_were_lost_at_a_limit_are_not_shown_as_zero():
    program = "rows = [add(1, 1)]\nwhile True:\n    rows.append('x' * 10**7)\nanswer = 1"
    shown = boxes(ran(program, strategy="rewoo"))
    assert [shown[label] for label in ("line 2 · loop", "line 3 · failed", "line 4")] == ["", "failed", "not run"]


def test_an_early_return_leaves_the_rest_faint():
    shown = boxes(
        ran("def plan():\n    if stock('K7') > 5:\n        return 'enough'\n    mail('ann')\n    return 'no'")
    )
    assert [shown[label] for label in ("line 3 · return", "line 4 · mail · skipped", "line 5 · return")] == [
        "done",
        "not run",
        "not run",
    ]


def test_a_caught_error_is_counted():
    program = (
        "for sku in ['K7', '??']:\n    try:\n        stock(sku)\n    except KeyError:\n        mail(sku)\nanswer = 1"
    )
    assert {"except KeyError ×1", "line 3 · stock ×2 · 1 failed", "line 5 · mail ×1"} <= set(
        texts(draw(ran(program)).svg)
    )


def test_independent_reads_stand_side_by_side():
    @ToolPolicy(read_only=True)
    def look(n: int) -> int:
        return n

    assert edges(RunView(ran("a = look(1)\nb = look(2)\nanswer = add(a, b)", look)).last_program()) == {
        ("start", "", "line 1 · look"),
        ("start", "", "line 2 · look"),
        ("line 1 · look", "", "line 3 · add"),
        ("line 2 · look", "", "line 3 · add"),
        ("line 3 · add", "", "answer"),
    }


def test_calls_on_one_line_have_their_own_counts():
    shown = boxes(ran("answer = add(1, sum([stock(sku) for sku in ['K7', 'M2']]))"))
    assert {"line 1 · stock ×2", "line 1 · add ×1"} <= shown.keys()


def test_a_loop_of_a_thousand_calls_stays_small():
    picture = draw(ran("for n in range(1000):\n    add(n, 1)\nanswer = n", budget=Budget(tool_calls=2000)))
    assert {"line 2 · add ×1,000", "line 2: add ×1,000"} <= set(texts(picture.svg)) and len(picture.svg) < 20_000
    assert "960 more of these" in picture.html and len(picture.html.partition("</main>")[0]) < 100_000


def test_a_new_program_is_compared_by_its_calls():
    first = "n = stock('K7') + 0\nif n > 5:\n    replan('too many')\nmail('ann')\nadd(1, 2)"
    second = "for who in ['bo']:\n    mail(who)\nanswer = add(1, 2)"
    script = [f"```python\n{program}\n```" for program in (first, second)]
    result = build_agent(ScriptedModel([*script, "ok"]), Shop().tools, strategy="hybrid").invoke("go")
    assert boxes(result, 0)["line 3"] == "replan" and boxes(result, 0)["line 4 · mail · skipped"] == "not run"
    assert {"line 2 · mail ×1 · new", "line 3 · add ×1 · kept"} <= boxes(result).keys()
    assert list(RunView(result).plans())[1].notes[1:] == ["Dropped line 4: mail('ann')"]


def test_a_paused_program_claims_nothing_and_a_resumed_one_counts_each_call_once():
    program = Plan.from_python("for sku in ['K7', 'M2']:\n    stock(sku)\nmail(sku)\nanswer = 'sent'")
    agent = build_agent(
        ScriptedModel(lambda messages: "ok"), Shop().tools, plan=program, approve=["mail"], checkpointer=InMemorySaver()
    )
    paused = agent.invoke({"task": "go"}, THREAD)
    assert boxes(paused).get("line 4") != "done"
    decision = {paused["__interrupt__"][0].id: {"type": "approve"}}
    assert "line 2 · stock ×2" in boxes(agent.invoke(Command(resume=decision), THREAD))


def test_the_live_view_counts_calls_while_a_loop_runs(monkeypatch):
    frames = []
    monkeypatch.setattr("IPython.display.DisplayHandle.update", lambda self, picture: frames.append(picture.svg))
    program = Plan.from_python("answer = 0\nfor sku in ['K7', 'M2']:\n    answer += stock(sku)")
    live(build_agent(ScriptedModel(), Shop().tools, plan=program), {"task": "go"})
    assert any({"line 2 · loop", "line 3 · stock ×1"} <= set(texts(frame)) for frame in frames)


def test_a_programs_text_stays_text(monkeypatch):
    odd = "'\"]) <script>alert(1)</script> 规划 \x1b'"
    picture = draw(
        ran(f"for x in [{odd}]:\n    if x != {odd}:\n        y = {odd}\n    print(x)\n    mail(x)\nanswer = x")
    )
    assert any("<script>" in text for text in texts(picture.svg))
    assert not any(bad in shown for bad in ("<script>alert", "\x1b") for shown in (picture.html, picture.mermaid))
    monkeypatch.setattr(extras, "has", lambda extra: False)
    assert "flowchart TD" in picture.html and "<script>alert" not in picture.html
