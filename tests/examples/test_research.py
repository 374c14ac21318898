import inspect
import json

import pytest

from benchmarks.peers import research_in_langgraph
from examples import research
from tests.mock_server import calls, tool_call

QUESTION = {"question": "When did the bridge open, and who built it?"}
NOTES = {
    "opening": "The bridge opened on 4 May 1932. The opening was sunny.",
    "builder": "Its builder was\nAda Lind.",
    "tolls": "Tolls were dropped in 1950.",
}
REPORT = """It opened in 1932. [1]
Ada Lind built it. [2]

[1] opening.md: "The bridge opened on 4 May 1932."
[2] builder.md: "Its builder was Ada Lind.\""""


@pytest.fixture
def folder(tmp_path):
    for name, text in NOTES.items():
        (tmp_path / f"{name}.md").write_text(text)
    return tmp_path


def researcher(body, topics=tuple(NOTES)):
    """Play every role from the request. It invents one quote and one citation, as models do."""
    messages = body["messages"]
    asked = next(message["content"] for message in messages if message["role"] == "user")
    if asked.startswith("Name up to three"):
        return typed(body, list(topics))
    if asked.startswith("Does the quote help"):
        return typed(body, "Tolls" not in asked)
    if asked.startswith("Answer from"):
        claims = {"It opened in 1932.": [1], "Ada Lind built it.": [2], "It is red.": [9]}
        return typed(body, [{"text": text, "cites": cites} for text, cites in claims.items()])
    if messages[-1]["role"] != "tool" or "circles" in asked:
        return calls(tool_call("search", json.dumps({"query": asked.split()[-1]}), f"c{len(messages)}"))
    passage = json.loads(messages[-1]["content"])[0]
    quotes = [" ".join(passage["text"].split()).split(". ")[0].rstrip(".") + ".", "It cost nothing."]
    return typed(body, [{"source": passage["title"], "quote": quote} for quote in quotes])


def typed(body, value):
    """Give a value in the form that the request asks for: as a call of `Findings`, or under its schema's one key."""
    if any(tool["function"]["name"] == "Findings" for tool in body.get("tools", [])):
        return calls(tool_call("Findings", json.dumps({"findings": value}), "last"))
    [key] = body["response_format"]["json_schema"]["schema"]["properties"] if "response_format" in body else ["value"]
    return json.dumps({key: value})


def test_the_report_has_only_real_and_relevant_quotes(run, server, folder):
    result = run(research.build(server.model(researcher), folder), QUESTION)
    assert result["report"] == REPORT and result["usage"].model_calls == len(server.requests)


def test_a_researcher_that_goes_in_circles_holds_up_no_other(server, folder):
    model = server.model(lambda body: researcher(body, ["opening", "circles", "builder"]))
    assert research.build(model, folder).invoke(QUESTION)["report"] == REPORT


@pytest.mark.parametrize("topics", [[], ["tolls"]])
def test_with_no_quote_there_is_no_claim(server, folder, topics):
    model = server.model(lambda body: researcher(body, topics))
    assert research.build(model, folder).invoke(QUESTION)["report"] == "The notes do not say."


def test_it_takes_no_more_model_calls_than_plain_langgraph_in_fewer_lines(server, folder):
    made, lines = {}, {}
    for module in (research, research_in_langgraph):
        server.requests.clear()
        assert module.build(server.model(researcher), folder).invoke(QUESTION)["report"] == REPORT
        code = inspect.getsource(module).partition("\nimport ")[2]
        made[module], lines[module] = len(server.requests), len([line for line in code.splitlines() if line])
    assert made[research] == made[research_in_langgraph] == 11
    assert lines[research] < lines[research_in_langgraph]
