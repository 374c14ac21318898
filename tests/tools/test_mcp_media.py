import base64
import sys
from pathlib import Path

from wayline import Plan, build_agent
from wayline.testing import ScriptedModel, call
from wayline.tools import mcp_tools

SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_media_server.py"))]}


def test_images_and_files_reach_the_model_and_other_tools():
    model = ScriptedModel([[call("page"), call("logo"), call("invoice")], "Seen."])
    with mcp_tools({"media": SERVER}) as tools:
        build_agent(model, tools).invoke("Look.")
        measure = Plan.from_python('answer = size(logo()["base64"])')
        assert build_agent(ScriptedModel(), tools, plan=measure).invoke("Measure.")["answer"] == "2047"
    request = model.requests[-1]
    shown = [part for part in request[-1].content if "base64" in part]
    assert [(part["type"], len(base64.b64decode(part["base64"]))) for part in shown] == [
        ("image", 2048),
        ("image", 2047),
        ("file", 2046),
    ]
    assert shown[2]["filename"] == "invoice.pdf" and "The login page." in request[-4].text
    assert max(len(message.text) for message in request[1:]) < 400
