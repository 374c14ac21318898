"""Each strict server, with the real client that a user would point at it."""

from contextlib import contextmanager
from functools import partial

from langchain_anthropic import ChatAnthropic
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI

from tests.models.strict.chat import DeepSeek, GeminiChat, OpenRouterClaude, OpenRouterGemini
from tests.models.strict.claude import Claude
from tests.models.strict.gemini import Gemini
from tests.models.strict.responses import Responses
from wayline import chat_model

PROVIDERS = {
    "claude": (Claude, partial(ChatAnthropic, model="claude-opus-5-5", thinking={"type": "adaptive"}, max_tokens=4096)),
    "gemini": (Gemini, partial(ChatGoogleGenerativeAI, model="gemini-3.8-flash", vertexai=False)),
    "openai": (Responses, partial(ChatOpenAI, model="gpt-6-luna", use_responses_api=True)),
    "gemini_chat": (GeminiChat, partial(chat_model, "gemini-3.8-flash")),
    "openrouter_claude": (OpenRouterClaude, partial(chat_model, "anthropic/claude-opus-5.5")),
    "openrouter_gemini": (OpenRouterGemini, partial(chat_model, "google/gemini-3.8-flash")),
    "deepseek": (DeepSeek, partial(chat_model, "deepseek-v4-flash")),
}
MISSING_FORMS = ("This response_format type is unavailable now", "Thinking mode does not support this tool_choice")


@contextmanager
def serving(provider, context=200_000, **options):
    """Gives the server and its model. On leaving, it fails on any violation, even one that was recovered from.

    The exception is a form of request that a compatible server lacks: only its refusal can tell the client so.
    """
    server_type, client = PROVIDERS[provider]
    with server_type(context=context) as server:
        try:
            yield server, client(base_url=server.url, api_key="test-key", **options)
        finally:
            broken = [violation for violation in server.violations if violation not in MISSING_FORMS]
            assert not broken, "\n".join(dict.fromkeys(broken))
            assert all(server.violations.count(form) <= 2 for form in MISSING_FORMS), "A refused form was asked again."
