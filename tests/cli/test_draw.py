from tests.mock_server import calls, tool_call


def test_reports_and_drawings(wayline, server, tmp_path):
    server.script = [calls(tool_call("calculator", '{"expression": "6*7"}')), "It is 42."]
    assert wayline("run", "6*7?", "--thread", "t", "--report", "run.html").returncode == 0
    assert wayline("draw", "t", "-o", "again.html").returncode == 0
    assert "It is 42." in (tmp_path / "run.html").read_text() == (tmp_path / "again.html").read_text()
    assert '==>|"replan"|' in wayline("draw", "hybrid").stdout
    assert "no thread 'nope'" in wayline("draw", "nope").stderr
