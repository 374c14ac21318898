import json
import shlex
import signal
import subprocess
import sys
import time
from functools import partial

from tests.kit import plan, step
from tests.mock_server import calls, tool_call


def command_in(output):
    return shlex.split(output.rpartition("To go on: wayline ")[2])


def test_approvals_are_asked_at_the_terminal_and_wait_if_nobody_answers(wayline, server, tmp_path):
    server.script = [calls(tool_call("mail", '{"to": "ann"}')), "Sent.", "Yes."]
    paused = wayline("run", "Mail Ann", "--tools", "tools.py", "--approve", "mail", "--thread", "t1")
    assert paused.returncode == 4 and 'mail(to="ann")' in paused.stderr and not (tmp_path / "sent.txt").exists()
    done = wayline(*command_in(paused.stderr), typed='what\ne\n{"to": 1}\ne\n{"to": "bo"}\n')
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "sent.txt").read_text() == "bo\n"
    assert wayline("run", "Did it go?", "--thread", "t1").returncode == 0
    assert [m["content"] for m in server.requests[-1]["messages"]][-2:] == ["Sent.", "Did it go?"]


def test_ctrl_c_prints_the_command_that_goes_on(wayline, server, tmp_path):
    fixed = plan(step("E1", "mail", to="ann"), step("E2", "wait", after=["E1"]))
    server.script = [json.dumps(fixed.to_data()), "All done."]
    command = [sys.executable, "-m", "wayline", "run", "go", "--tools", "tools.py", "--strategy", "rewoo"]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs inherit it as ignored
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        while not (tmp_path / "waiting").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and "Traceback" not in output
    (tmp_path / "go").touch()
    done = wayline(*command_in(output))
    assert done.returncode == 0 and "All done." in done.stdout
    assert (tmp_path / "sent.txt").read_text() == "ann\n"


def test_an_unknown_thread_is_named(wayline):
    assert "There is no thread 'nope'" in wayline("resume", "nope").stderr
