import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from wayline.state.budget import Usage
from wayline.state.trace import Observation, Visit


@pytest.mark.parametrize("artifact", [None, 0, False, "", [], {}])
def test_a_record_comes_back_whole(artifact):
    serde = JsonPlusSerializer(allowed_msgpack_modules=[Observation, Usage])
    stored = [Observation(id="c", tool="t", args={}, value=None, artifact=artifact), Usage(usd=None), Usage()]
    assert repr(serde.loads_typed(serde.dumps_typed(stored))) == repr(stored)


def test_defaults_are_not_stored():
    _, stored = JsonPlusSerializer().dumps_typed(Visit(node="think", joins=["a"]))
    assert b"joins" in stored and b"at" in stored and b"follows" not in stored and b"changes" not in stored
