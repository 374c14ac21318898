"""How a reply ended, in any provider's words. An ending that is not known to be good is taken for a cut."""

import re
from typing import Literal

from langchain_core.messages import AIMessage

_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_GOOD = re.compile(r"(stop|stop_sequence|end_turn|eos|eos_token|completed?|tool_calls?|tool_use|function_call)*")
"""Repeated, because LangChain joins the endings of a stream that sends its own twice. Many servers send none."""
_REFUSED = re.compile("refusal|content_filter|safety|recitation|prohibited|blocklist|spii|model_armor|guardrail")


def ending_of(message: AIMessage) -> tuple[Literal["good", "cut", "refused"], str]:
    """The kind of ending, and the provider's own name for it."""
    about = message.response_metadata
    if blocked := (about.get("prompt_feedback") or {}).get("block_reason"):  # Gemini then gives no ending
        return "refused", str(getattr(blocked, "name", blocked))
    given = (about.get("incomplete_details") or {}).get("reason") or next(filter(None, map(about.get, _KEYS)), "")
    name = "refusal" if about.get("refused") or _refusal_parts(message) else str(given)
    return "good" if _GOOD.fullmatch(name.lower()) else "refused" if _REFUSED.search(name.lower()) else "cut", name


def refusal_text(message: AIMessage) -> str:
    """The provider's account of a refusal, or else what the model wrote."""
    about = message.response_metadata
    accounts = [
        about.get("finish_message"),
        (about.get("prompt_feedback") or {}).get("block_reason_message"),
        (about.get("stop_details") or {}).get("explanation"),
    ]
    return " ".join([*_refusal_parts(message), *filter(None, accounts)]) or str(message.text)


def _refusal_parts(message: AIMessage) -> list[str]:
    """OpenAI ends a refusal like an answer, and gives its text in a place of its own."""
    blocks = [block for block in message.content if isinstance(block, dict)] if type(message.content) is list else []
    parts = [message.additional_kwargs.get("refusal"), *(block.get("refusal") for block in blocks)]
    return [part for part in parts if part and isinstance(part, str)]
