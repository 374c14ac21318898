"""Refusals whose reason a client keeps outside the reply's text."""

import pytest
from langchain_core.messages import AIMessage

from wayline import build_agent
from wayline.testing import ScriptedModel


@pytest.mark.parametrize(
    "about",
    [
        {"finish_reason": "MODEL_ARMOR", "finish_message": "It breaks a filter."},
        {"prompt_feedback": {"block_reason": "OTHER", "block_reason_message": "It breaks a filter."}},
        {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": "It breaks a filter."}},
    ],
)
def test_a_refusal_is_reported_at_once_with_the_providers_account(about):
    result = build_agent(ScriptedModel([AIMessage("", response_metadata=about)])).invoke("go")
    assert result["stop_reason"] == "failed" and "It breaks a filter." in result["stop_detail"]
