import pytest
from pydantic import BaseModel

from wayline import chat_model, extras
from wayline.errors import AuthorError
from wayline.models import embedded


def test_the_endpoint_comes_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.script = ["hello"]
    assert chat_model().invoke("hi").content == "hello"
    assert server.requests[0]["model"] == "mock"
    server.models = ["a", "b"]
    with pytest.raises(AuthorError, match="set OPENAI_MODEL: a, b"):
        chat_model()
    monkeypatch.setenv("OPENAI_MODEL", "owner/b")
    assert chat_model().model_name == "owner/b"


def test_with_no_model_the_error_names_both_ways(monkeypatch):
    monkeypatch.setattr(extras, "has", lambda extra: False)
    with pytest.raises(AuthorError, match=r"OPENAI_BASE_URL.*wayline\[local\]"):
        chat_model()


needs_local = pytest.mark.skipif(not extras.has("local"), reason="needs the `local` extra")


@needs_local
def test_a_file_that_is_no_model_is_named(tmp_path):
    with pytest.raises(AuthorError, match="There is no file"):
        chat_model(tmp_path / "m.gguf")
    (tmp_path / "m.gguf").write_text("<html>")
    with pytest.raises(AuthorError, match="not a GGUF file"):
        chat_model(tmp_path / "m.gguf")


@needs_local
def test_an_interrupted_download_leaves_no_broken_cache(monkeypatch):
    from wayline.models import hub

    def interrupted(name, target, say):
        target.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(hub, "fetch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        embedded._cached("owner/model")
    monkeypatch.setattr(hub, "fetch", lambda name, target, say: target.write_text("whole"))
    assert embedded._cached("owner/model").read_text() == "whole"


@pytest.mark.parametrize("include_raw", [False, True])
def test_langchains_structured_output_works_on_a_compatible_server(server, include_raw):
    class Count(BaseModel):
        units: int

    got = server.model('{"units": 40}').with_structured_output(Count, include_raw=include_raw).invoke("How many?")
    assert (got["parsed"] if include_raw else got) == Count(units=40)
    assert server.requests[0]["response_format"]["json_schema"]["name"] == "Count"
