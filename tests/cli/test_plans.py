import json


def test_plans_are_learned_listed_exported_and_deleted(wayline, server, tmp_path):
    assert "Nothing has been learned" in wayline("plans", "list").stdout
    for name in ("ann", "bo"):
        server.script = [f"answer = mail({name!r})"]
        done = wayline("run", f"Mail {name}", "--tools", "tools.py", "--learn")
    assert "Learned the plan" in done.stdout, done.stderr
    name = wayline("plans", "list").stdout.partition("(")[0]
    assert "mail(to)" in wayline("plans", "show", name).stdout
    assert "Wrote" in wayline("plans", "export", "kept").stdout
    assert "There is no learned plan 'other'" in wayline("plans", "delete", name, "other").stderr
    assert wayline("plans", "delete", name).returncode == 0

    server.script = [json.dumps({"plan": name, "inputs": {"to": "cy"}})]
    assert wayline("run", "Mail cy", "--tools", "tools.py", "--plans", "kept").returncode == 0
    assert (tmp_path / "sent.txt").read_text().split() == ["ann", "bo", "cy"]
