from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage

from wayline.engine.run.meter import Tallies

MESSAGES = [HumanMessage("x" * 10**power) for power in range(3)]


@given(st.lists(st.lists(st.sampled_from(MESSAGES), max_size=4)))
def test_a_sum_is_right_however_the_conversation_changes(conversations):
    tallies = Tallies()
    for messages in conversations:
        assert tallies.sum("size", lambda message: len(message.text), messages) == sum(len(m.text) for m in messages)
