"""Sleeps, events, questions and approvals that expire, at the command line."""

import enum
import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial

import pytest
from langgraph.types import Interrupt

from benchmarks.processes import until
from wayline.cli import waiting
from wayline.cli.answers import read_answer, read_payload
from wayline.cli.terminal import Printer
from wayline.engine.programs.reply_types import ReplyType
from wayline.errors import AuthorError
from wayline.state.waits import NO_ANSWER, as_iso
from wayline.testing import Clock
from wayline.view.waits import Pause, span

TILL = '''
from wayline import ToolPolicy

def log(text):
    with open("log.txt", "a") as file:
        print(text, file=file)
    return text

def note(text: str) -> str:
    """Note a text."""
    return log(text)

@ToolPolicy(needs_approval=True, approval_timeout=2)
def tip(amount: int) -> str:
    """Tip."""
    return log(f"tip {amount}")

@ToolPolicy(needs_approval=True, approval_timeout=86_400)
def refund(amount: int) -> str:
    """Refund."""
    return log(f"refund {amount}")

tools = [note, tip, refund]
'''
RUN = ("run", "go", "--tools", "till.py", "--plan", "plan.py", "--thread", "t")


@pytest.fixture
def program(wayline, tmp_path):
    (tmp_path / "till.py").write_text(TILL)
    return (tmp_path / "plan.py").write_text


@pytest.fixture
def logged(tmp_path):
    (log := tmp_path / "log.txt").touch()
    return lambda: log.read_text().splitlines()


def printed(output, lead):
    """Return the arguments of the command that follows these words."""
    return shlex.split(re.search(f"{lead}: wayline (.*)", output)[1].removesuffix(" [JSON]"))


@contextmanager
def running(folder, *args, stdin=subprocess.PIPE):
    """Start a command whose input stays open. Yield it, and a function that waits for some text in its output."""
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with (log := folder / "output.txt").open("w") as output:
        command = [sys.executable, "-m", "wayline", *args]
        streams = {"stdin": stdin, "stdout": output, "stderr": output, "bufsize": 0}
        with subprocess.Popen(command, preexec_fn=heed, **streams) as process:

            def sees(text):
                until(lambda: process.poll() is not None or text in log.read_text())
                assert text in log.read_text()

            try:
                yield process, sees
            finally:
                process.kill()


def test_a_short_sleep_is_waited_for_and_shown(wayline, program):
    program("sleep(1.5)\nanswer = note('up')")
    done = wayline(*RUN)
    assert done.returncode == 0, done.stderr
    assert "Sleeping until" in done.stderr and done.stdout.count("wait [E1] line 1: sleep woke after") == 1


def test_a_long_sleep_says_until_when_and_a_new_task_does_not_end_it_unasked(wayline, program, logged):
    program("note('a')\nsleep(3 * 86400)\nanswer = note('b')")
    paused = wayline(*RUN)
    assert paused.returncode == 4 and "(in 3 days)" in paused.stderr and "(a)pprove" not in paused.stderr
    assert printed(paused.stderr, "To wait here")[-1] == "--wait"
    again = wayline(*printed(paused.stderr, "To go on"), "--json")
    assert (again.returncode, logged()) == (4, ["a"])
    (wait,) = json.loads(again.stdout)["waits"]
    assert json.loads(wayline("waits", "--json").stdout) == [{"thread": "t", "is_due": False, "waits": [wait]}]
    assert wait["type"] == "sleep" and wait["until"]
    refused = wayline(*RUN)
    assert (refused.returncode, logged()) == (1, ["a"]) and "--abandon" in refused.stderr
    program("answer = 'new'")
    assert wayline(*RUN, "--abandon").returncode == 0
    assert wayline("waits").stdout == "No thread is waiting.\n"


def test_the_printed_commands_send_an_event_and_go_on(wayline, program, logged):
    program("""paid = wait_for("-it's $(paid)", 30)\nanswer = note(paid['by'][:3])""")
    paused = wayline(*RUN)
    assert paused.returncode == 4, paused.stderr
    assert "Did you mean" in wayline("send", "t", "its $(paid)").stdout
    assert "can go on" not in wayline("waits").stdout
    sent = wayline(*printed(paused.stderr, "To send the event"), '{"by": "ann\\u009b2J"}')
    assert sent.returncode == 0 and logged() == []
    assert "can go on" in wayline("waits", "t").stdout
    done = wayline(*printed(sent.stdout, "go on with"))
    assert (done.returncode, logged()) == (0, ["ann"]) and "came after" in done.stdout and "\x9b" not in done.stdout


def test_an_id_counts_once_and_a_bad_event_is_not_sent(wayline, program, tmp_path):
    program("answer = [wait_for('n'), wait_for('n')]")
    wayline(*RUN)
    for args, message in [
        (["nope", "n"], "no thread 'nope'"),
        (["t", "n", "{amount: 4}"], "not JSON"),
        (["t", " "], "name must be"),
        (["t", "n", "@gone.json"], "cannot be read"),
    ]:
        failed = wayline("send", *args)
        assert (failed.returncode, failed.stderr.count("\n")) == (1, 1) and message in failed.stderr
    (tmp_path / "three.json").write_text("3", encoding="utf-16")
    for payload, id in [("1", "a"), ("2", "a"), ("@three.json", "b")]:
        assert json.loads(wayline("send", "t", "n", payload, "--id", id, "--json").stdout) == {"id": id, "name": "n"}
    assert json.loads(wayline("resume", "t", "--json").stdout)["answer"] == "[1, 3]"


@pytest.mark.parametrize("text", ["", "NaN", "1e999", '{"a": 1} x', '{"a": 1, "a": 2}', "{'a': 1}"])
def test_a_payload_that_is_not_json_is_refused(text):
    with pytest.raises(AuthorError, match="not sent"):
        read_payload(text)


def test_a_waiting_command_holds_no_lock_notices_an_event_and_survives_ctrl_c(wayline, program, logged, tmp_path):
    program("note(wait_for('one'))\nnote(wait_for('two'))\nanswer = note(wait_for('three'))")
    with running(tmp_path, *RUN, "--wait") as (process, sees):
        sees("Waiting here")
        assert wayline("resume", "t").returncode == 4
        wayline("send", "t", "one", '"1"')
        sees("event 'two'")
        process.send_signal(signal.SIGSTOP)  # so that another process is the one to go on
        wayline("send", "t", "two", '"2"')
        wayline("resume", "t")
        process.send_signal(signal.SIGCONT)
        sees("event 'three'")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        sees("To go on: wayline resume t")
    wayline("send", "t", "three", '"3"')
    assert (wayline("resume", "t").returncode, logged()) == (0, ["1", "2", "3"])


def test_questions_are_read_as_their_types_and_asked_again_until_they_fit(wayline, program):
    program(
        "from datetime import date\n"
        "got = [ask_user('Ship?\\x1b[2J', bool), ask_user('How?', ['air', 'sea']), ask_user('Many?', int)]\n"
        "answer = repr([*got, ask_user('When?', date).year, ask_user('Name?')])"
    )
    done = wayline(*RUN, "--json", typed="perhaps\nn\nSEA\n1,000\n7\n31.12.2030\n2030-12-31\n42\n")
    assert json.loads(done.stdout)["answer"] == "[False, 'sea', 7, 2030, '42']"
    assert "one of (1) air, (2) sea" in done.stderr and "'1,000' does not fit" in done.stderr
    assert "\x1b" not in done.stderr


def test_a_flag_answers_only_the_question_that_it_names(wayline, program, logged):
    program("first = ask_user('Ship?', bool)\nsecond = ask_user('Bill?', bool)\nanswer = note(f'{first} {second}')")
    *command, flag = printed(wayline(*RUN).stderr, "To answer")
    assert "Answer with yes or no" in wayline(*command, flag).stderr
    assert f"--answer {flag.replace('ANSWER', 'no')}" in wayline(*command, "no").stderr
    paused = wayline(*command, flag.replace("ANSWER", "no"))
    twice = wayline(*command, flag.replace("ANSWER", "no"))
    assert (paused.returncode, twice.returncode) == (4, 1) and "no pending question" in twice.stderr
    *command, flag = printed(paused.stderr, "To answer")
    assert (wayline(*command, flag.replace("ANSWER", "y")).returncode, logged()) == (0, ["False True"])


def test_beside_waits_only_the_approval_is_asked_and_it_shows_its_deadline(wayline, program, logged):
    program("answer = parallel(sleep(9000), wait_for('paid'), refund(5))")
    paused = wayline(*RUN, typed="a\n")
    assert (paused.returncode, logged()) == (4, ["refund 5"])
    assert re.search(r"\[1/1\] Approval .*\nExpires at .* \(in 1 day\)", paused.stderr)


def test_a_line_that_was_meant_for_an_expired_approval_approves_no_other(program, logged, tmp_path):
    program("try:\n    tip(1)\nexcept TimeoutError:\n    note('late')\nrefund(500)\nanswer = refund(5)")
    keys, terminal = pty.openpty()
    with running(tmp_path, *RUN, stdin=terminal) as (process, sees):
        sees("It has expired")
        sees("Press Enter for the next question")
        sees("expired [E1] tip was not run")
        assert logged() == ["late"]
        os.write(keys, b"a\nr\nno\n")
        assert process.wait(60) == 3 and logged() == ["late"]
    os.close(keys), os.close(terminal)


def test_a_branch_goes_on_while_a_question_is_open(wayline, program, logged, tmp_path):
    program("answer = parallel(note(wait_for('paid')), note(ask_user('Name?')))")
    with running(tmp_path, *RUN) as (process, sees):
        sees("Answer with text")
        wayline("send", "t", "paid", '"paid"')
        until(logged)
        process.stdin.write("Zoë\n".encode())
        assert process.wait(60) == 0 and logged() == ["paid", "Zoë"]


@pytest.mark.parametrize(("has_terminal", "stays", "sleeps"), [(False, None, 2), (True, None, 9), (True, False, 0)])
def test_a_script_does_not_wait_through_endless_short_sleeps(monkeypatch, has_terminal, stays, sleeps):
    with Clock() as clock:
        monkeypatch.setattr(waiting.os, "isatty", lambda _: has_terminal)
        monkeypatch.setattr(waiting, "time", clock)
        clock.sleep, clock.monotonic = clock.advance, lambda: clock.skipped.total_seconds()
        attendant = waiting.Attendant(Printer(), stays)

        def sleeps_through():
            end = clock.now().timestamp() + 25
            pause = Pause.of(Interrupt({"type": "sleep", "until": as_iso(end)}, "id", response_schema=NO_ANSWER))
            return attendant.attend([pause], lambda: clock.now().timestamp() >= end) is not None

        assert sum(sleeps_through() for _ in range(9)) == sleeps


def test_a_script_whose_input_stays_open_and_silent_is_not_held_by_a_question(program, tmp_path):
    program("answer = ask_user('Name?')")
    impatient = "from wayline.cli import main, waiting; waiting.PATIENCE = 0.3; main()"
    with subprocess.Popen([sys.executable, "-P", "-c", impatient, *RUN], stdin=subprocess.PIPE) as process:
        assert process.wait(60) == 4


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Parcel:
    size: Size
    weights: list[int]


@pytest.mark.parametrize(
    ("type", "text", "value"),
    [
        (bool, " Yes ", True),
        (bool | None, "", None),
        (int, "007", 7),
        (float, "2.50", 2.5),
        (Decimal, "19.90", "19.90"),
        (str, "true", "true"),
        (str, '"quoted"', '"quoted"'),
        (str | None, "12", "12"),
        (int | str, "12", 12),
        (date, "2030-12-31", "2030-12-31"),
        (Size | None, "2", "large"),
        ([20, 1, 2], "2", 2),
        (["no", "No"], "No", "No"),
        (Parcel, '{"size": "small", "weights": [1]}', {"size": "small", "weights": [1]}),
    ],
)
def test_an_answer_is_read_as_its_type(type, text, value):
    schema = ReplyType.of_choices(type, None) if isinstance(type, list) else ReplyType.of(type)
    assert repr(read_answer(text, schema)) == repr(value)


@pytest.mark.parametrize(
    ("type", "text", "message"),
    [
        (bool, "", "yes or no"),
        (bool, "1", "yes or no"),
        (int, "2.5", "a whole number"),
        (float, "nan", "a number"),
        (float, "1,5", "a number"),
        (["10 kg", "20 kg"], "1", "one of 10 kg, 20 kg"),
        (Parcel, '{"size": "small"}', """'weights' is a required.*{"size": "small" . "large", "weights": .integer"""),
    ],
)
def test_an_answer_that_does_not_fit_says_what_would(type, text, message):
    schema = ReplyType.of_choices(type, None) if isinstance(type, list) else ReplyType.of(type)
    with pytest.raises(AuthorError, match=message):
        read_answer(text, schema)


def test_a_length_of_time_is_rounded_to_two_units():
    lengths = [0.2, 59.7, 3725, 86_399, 3 * 86_400 - 2]
    assert list(map(span, lengths)) == ["under a second", "1 minute", "1 hour 2 minutes", "1 day", "3 days"]
