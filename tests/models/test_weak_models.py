"""Which models count as too weak to be trusted with a write."""

import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda

from tests.mock_server import Raw, Status
from wayline import build_agent, chat_model
from wayline.engine.model.profile import profile_of
from wayline.models import embedded
from wayline.testing import ScriptedModel


def down(messages):
    raise ConnectionError


WRAPPERS = {
    "bare": lambda model: model,
    "bound": lambda model: model.bind(seed=1).with_config(tags=["a"]),
    "retried": lambda model: model.with_retry(),
    "with a fallback": lambda model: model.with_fallbacks([ScriptedModel()]),
    "as a fallback": lambda model: RunnableLambda(down).with_fallbacks([model]),
    "piped": lambda model: model | StrOutputParser(),
    "in a function": lambda model: RunnableLambda(lambda messages: model.invoke(messages).text),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("grammar", [True, None])
def test_a_model_is_weak_however_it_is_wrapped(server, run, wrap, grammar):
    model = wrap(server.model("Hello.", grammar=grammar))
    assert run(build_agent(model, strategy="direct"), "Hi")["answer"] == "Hello."
    assert profile_of(model).is_weak == bool(grammar)


@pytest.mark.parametrize("options", [{}, {"grammar": False}, {"native_tools": True}])
def test_the_embedded_model_is_weak_with_any_options(monkeypatch, options):
    monkeypatch.setattr(embedded, "serve", lambda name: ("http://127.0.0.1:9/v1", "unused", False))
    assert profile_of(chat_model(f"hf:{embedded.DEFAULT}", **options)).is_weak


@pytest.mark.parametrize(("name", "is_weak"), [("tiny-1.7B.gguf", True), ("large-70B.gguf", False)])
def test_the_first_reply_shows_a_small_model_on_llama_cpp(server, name, is_weak):
    choices = [{"delta": {"content": "Hello."}, "finish_reason": "stop"}]
    model = server.model(Raw([{"model": name, "timings": {"predicted_n": 2}, "choices": choices}, "[DONE]"]))
    list(build_agent(model, strategy="direct").stream("Hi", stream_mode="custom"))
    assert profile_of(model).is_weak == is_weak


def test_a_model_stays_weak_when_its_grammar_is_refused(server):
    def price(item: str) -> float: ...

    model = server.model(Status(400, "failed to parse grammar"), '{"steps": []}', "None.", grammar=True)
    build_agent(model, [price], strategy="rewoo").invoke("Hi")
    assert profile_of(model).is_weak
