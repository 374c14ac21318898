"""What people bring along from other libraries, or get wrong on their first day."""

import pytest
from langchain_core.messages import SystemMessage
from langchain_core.tools import tool

from tests.kit import records
from wayline import Strategy, build_agent
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel, call
from wayline.tools import calculator, search_tool


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"tools": [search_tool]}, "Call it"),
        ({"tools": [[calculator]]}, "Unpack it"),
        ({"tools": [calculator], "approve": [calculator]}, "list of tools' names"),
        ({"tools": [calculator], "approve": {"calculator": "yes"}}, "list of tools' names"),
        ({"instructions": SystemMessage("Be nice.")}, "give its .text"),
    ],
)
def test_the_error_names_the_fix(settings, fix):
    with pytest.raises(AuthorError, match=fix):
        build_agent(ScriptedModel([]), **settings)


@pytest.mark.parametrize("artifact", [{"sources": [1]}, "a secret"])
def test_an_artifact_is_kept_and_no_model_can_read_it(run, artifact):
    @tool(response_format="content_and_artifact")
    def retrieve() -> tuple:
        """Finds things."""
        return "text", artifact

    result = run(
        build_agent(ScriptedModel([call("retrieve"), call("read_result", id="x", start=0), "ok"]), [retrieve]), "Go"
    )
    found, read = records(result, "observation")
    assert result["messages"][2].artifact == found.artifact == artifact and read.status == "invalid"


def test_code_is_no_kind_of_step_for_a_strategy():
    with pytest.raises(AuthorError, match=r"steps='code'.*Choose from: tool, llm, agent, plan\."):
        Strategy(steps=("code",))
