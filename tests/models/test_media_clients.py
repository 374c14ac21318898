"""Images and files as each provider's real client puts them on the wire."""

import json

import pytest

from tests.engine.model.test_media import FORMS, PHOTO, SHOT, asking, block, png
from tests.mock_server import Handler
from wayline import Plan, build_agent

REPORT = png(4)


def capture() -> list:
    """Take a screenshot, and print the page."""
    return [block(SHOT), {"type": "file", "base64": REPORT, "mime_type": "application/pdf"}]


def anthropic(url):
    model = pytest.importorskip("langchain_anthropic").ChatAnthropic(model="claude-x", base_url=url, api_key="k")
    about = {"id": "m", "type": "message", "role": "assistant", "model": "claude-x"}
    about["usage"] = {"input_tokens": 900, "output_tokens": 5}
    use = {"type": "tool_use", "id": "toolu_1", "name": "capture", "input": {}}
    return model, [
        {**about, "content": [use], "stop_reason": "tool_use"},
        {**about, "content": [{"type": "text", "text": "A cat."}], "stop_reason": "end_turn"},
    ]


def gemini(url):
    client = pytest.importorskip("langchain_google_genai").ChatGoogleGenerativeAI
    parts = [{"functionCall": {"name": "capture", "args": {}}}, {"text": "A cat."}]
    replies = [{"candidates": [{"content": {"role": "model", "parts": [p]}, "finishReason": "STOP"}]} for p in parts]
    return client(model="gemini-x", base_url=url, api_key="k"), replies


def responses(url):
    from langchain_openai import ChatOpenAI

    text = {"type": "output_text", "text": "A cat.", "annotations": []}
    items = [
        {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "capture", "arguments": "{}"},
        {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]},
    ]
    about = {"id": "resp_1", "object": "response", "created_at": 0, "model": "gpt-x", "status": "completed"}
    model = ChatOpenAI(model="gpt-x", base_url=url, api_key="k", use_responses_api=True)
    return model, [{**about, "output": [item]} for item in items]


class AnyRoute(Handler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send(200, json.dumps(self.server.next_reply(body)))


def places(value, data, path=""):
    """The keys under which a request holds this data. Gemini's client writes it in URL-safe base64."""
    if isinstance(value, dict):
        return [found for key, item in value.items() for found in places(item, data, f"{path}.{key}")]
    if isinstance(value, list):
        return [found for item in value for found in places(item, data, path)]
    return [path] if data in str(value).replace("-", "+").replace("_", "/") else []


WHERE = {
    anthropic: (".source.data",),
    gemini: (".inlineData.data",),
    responses: (".content.image_url", ".content.file_data"),
}


@pytest.mark.parametrize("form", [FORMS[n] for n in (0, 2, 3, 5, 6, 8)])
@pytest.mark.parametrize("client", WHERE)
def test_the_users_and_a_tools_attachments_go_as_the_providers_own_parts(client, form, server):
    server.RequestHandlerClass = AnyRoute
    model, (calls, answers) = client(server.url)
    server.script = [calls, answers, answers]
    for fixed, strategy in ((None, "react"), (Plan.from_python("page = capture()"), "rewoo")):
        assert build_agent(model, [capture], strategy=strategy, plan=fixed).invoke(asking(form))["answer"] == "A cat."
        for data in (PHOTO, SHOT, REPORT):
            (place,) = places(server.requests[-1], data)
            assert place.endswith(WHERE[client])
