from wayline import Step
from wayline.cli.terminal import describe
from wayline.state.trace import CodeRun, StepResult

PROGRAM = """\
sent = []
for name in ["ann", "bo"]:
    if name == "eve":
        print("never")
    sent.append(mail(name))
    print("\\x1b[2J[bold]to", name)
answer = f"Sent {len(sent)}."
"""
RUN = ("run", "Mail them", "--tools", "tools.py", "--plan", "plan.py")


def test_a_run_shows_the_program_its_calls_and_its_counts(wayline, tmp_path):
    (tmp_path / "plan.py").write_text(PROGRAM)
    done = wayline(*RUN)
    assert done.returncode == 0, done.stderr
    for text in (
        "    plan 1 | sent = []\n         2 | for name in",
        'line 5: mail(to="bo")',
        "line 2: loop ×2  (for name in ['ann', 'bo'])",
        "line 3: yes: not taken, no ×2",
        "printed: \\x1b[2J[bold]to ann",
    ):
        assert text in done.stdout


def test_approval_shows_the_program_once_with_line_numbers(wayline, tmp_path):
    (tmp_path / "plan.py").write_text(PROGRAM)
    paused = wayline(*RUN, "--approve-plan")
    assert paused.returncode == 4, paused.stderr
    assert "Approve this plan?\n1 | sent = []\n" in paused.stderr and paused.stderr.count("sent = []") == 1
    assert "mail (line 5)" in paused.stderr and not (tmp_path / "sent.txt").exists()


def test_a_plan_file_is_drawn_and_never_run(wayline, tmp_path):
    (tmp_path / "plan.py").write_text(f"open('ran', 'w')\n{PROGRAM}")
    assert "line 3 · loop" in wayline("draw", "plan.py").stdout and not (tmp_path / "ran").exists()
    (tmp_path / "plan.py").write_text("for x in")
    failed = wayline("draw", "plan.py")
    assert (failed.returncode, failed.stderr.count("\n")) == (1, 1) and "Line 1" in failed.stderr


def test_a_summary_needs_no_program_and_stays_short():
    code = CodeRun(counts={"2:body": 500, "3": 500}, printed="row\n" * 500, error_line=3)
    step = Step(id="E1", code="pass", line=1, statements=[0, 1])
    label, text = describe(StepResult(step=step, status="stopped", value="The budget is spent.", code=code))
    assert label == "stopped"
    assert text.startswith("E1: line 3: The budget is spent.\nline 2: entered ×500\nprinted: row")
    assert text.endswith("… and 489 more lines")


def test_a_loop_with_no_round_is_listed_only_if_the_step_came_to_it():
    program = "for a in []:\n    n = a\nif task:\n    replan('no')\nfor b in []:\n    n = b"
    result = StepResult(step=Step(id="E1", code=program, line=1, statements=[0, 3]), status="done", value=None)
    result.code = CodeRun(counts={"3:body": 1}, replan="no")
    text = describe(result, program)[1]
    assert "line 1: loop ×0" in text and "line 5" not in text
