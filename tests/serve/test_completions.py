"""The `openai` client, with each graph as a model."""

import json

import openai
import pytest

from tests.serve.conftest import ANN, approving, noted
from wayline.serve.completions import _Text


@pytest.fixture
def client(desk, ann):
    with openai.OpenAI(base_url=f"{desk.url}/v1", api_key=ann.name) as client:
        yield client


def complete(client, text, stream, model="agent", **options):
    messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
    reply = client.chat.completions.create(model=model, messages=messages, stream=stream, **options)
    return (
        "".join(chunk.choices[0].delta.content or "" for chunk in reply) if stream else reply.choices[0].message.content
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_conversation(client, stream):
    messages = []
    for turn in (1, 2, 3):
        messages.append({"role": "user", "content": f"note:{turn}"})
        answer = complete(client, messages, stream, temperature=0)
        assert answer == f"Turn {turn} is done: {turn}"  # without what the model said before its call
        messages.append({"role": "assistant", "content": answer})


def test_models_usage_images_and_system_prompts(client):
    assert "agent" in [model.id for model in client.models.list()] and client.models.retrieve("agent").id == "agent"
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
    assert complete(client, [{"role": "user", "content": [image]}], False) == "I see image/png."
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "word " * 100}]
    *chunks, last = client.chat.completions.create(
        model="agent", messages=messages, stream=True, stream_options={"include_usage": True}
    )
    assert len(chunks) > 100 and chunks[-1].choices[0].finish_reason == "stop" and last.usage.total_tokens > 100
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Turn 2 is done:" + " word" * 100


@pytest.mark.parametrize("stream", [False, True])
def test_a_pause_a_stop_or_a_failure_is_an_error_and_is_not_retried(desk, client, ann, stream):
    for model, rest, code in [("thrifty", "who:", "budget"), ("agent", "pay:1", "paused")]:
        with pytest.raises(openai.APIError) as stopped:
            complete(client, f"note:{code}-{ann.name} {rest}", stream, model)
        assert stopped.value.code == code and noted(desk).count(f"{code}-{ann.name}") == 1
    thread = stopped.value.body["thread_id"]
    questions = ann.get(f"/threads/{thread}/state").json()["interrupts"]
    assert ann.run(thread=thread, command=approving({"__interrupt__": questions})).json()["stop_reason"] == "done"
    with pytest.raises(openai.APIError, match="The run failed") as failed:
        complete(client, "crash", stream)
    assert "hunter2" not in str(failed.value)


def test_what_an_agent_cannot_honour_is_refused(client):
    tools = [{"type": "function", "function": {"name": "f"}}]
    for options, said in [({"tools": tools}, "own tools"), ({"response_format": {"type": "json_object"}}, "output=")]:
        with pytest.raises(openai.BadRequestError, match=said):
            complete(client, "hi", False, **options)
    with pytest.raises(openai.NotFoundError, match="no graph 'gpt'"):
        complete(client, "hi", False, "gpt")


def test_a_workflow_takes_its_input_as_json(served):
    with openai.OpenAI(base_url=f"{served.url}/v1", api_key=ANN) as client:
        assert json.loads(complete(client, '{"chore": "note:a"}', True, "flow"))["done"] == "Done: a"
        with pytest.raises(openai.BadRequestError, match="keys of chore, done"):
            complete(client, "note:a", False, "flow")


def test_long_text_that_is_taken_back_is_parted_from_the_answer_and_a_stopped_runs_is_held():
    def token(text, piece, reset=False):
        return text.read("custom", {"kind": "token", "text": piece, "reset": reset})

    text, long = _Text(), "x" * 300
    sent = [*token(text, long), *token(text, "", reset=True), *token(text, "Fine"), *text.rest("Fine.")]
    assert "".join(sent) == f"{long}\n\nFine."
    stopped = _Text()
    stopped.read("updates", {"act": {"stop_reason": "budget"}})
    assert token(stopped, long) == []
