"""Tell a provider's failures apart: retry, shrink the prompt, ask another way, or give up."""

import email.utils
import random
import re
import time

from langchain_core.exceptions import (
    ContextOverflowError,
    ModelAuthenticationError,
    ModelConnectionError,
    ModelError,
    ModelInvalidRequestError,
    ModelNotFoundError,
    ModelPermissionDeniedError,
    ModelTimeoutError,
)
from langchain_core.language_models import LanguageModelLike
from pydantic import SecretStr

from wayline.nodes.model.profile import name_of
from wayline.state.errors import ProviderError

_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum (model|context) length|prompt is too long|too many (input )?tokens"
    r"|reduce the length|range of input length|input (is )?too long|max_model_len|(上下文|输入).{0,12}(超|过长)",
    re.I,
)
_CLIENTS_DROPS = {"APIConnectionError", "TransportError"}
"""What SDKs and HTTP clients raise in mid-stream, past LangChain's own classes. By name, since none is imported."""


class Refused(ProviderError):
    """The endpoint does not accept this form of request. Another form may work."""


class Overflow(ProviderError):
    """The prompt does not fit the model's context."""


def status_of(error: Exception) -> int | None:
    status = getattr(error, "status_code", None)
    return status if isinstance(status, int) else None


def is_dropped(error: Exception) -> bool:
    is_known = isinstance(error, ModelConnectionError | ModelTimeoutError | ConnectionError | TimeoutError)
    return is_known or any(kind.__name__ in _CLIENTS_DROPS for kind in type(error).__mro__)


def is_from_provider(error: Exception) -> bool:
    return isinstance(error, ModelError) or status_of(error) is not None or is_dropped(error)


def is_overflow(error: Exception) -> bool:
    said = f"{error} {getattr(error, 'code', '')} {getattr(error, 'type', '')}"
    return isinstance(error, ContextOverflowError) or (status_of(error) != 429 and bool(_OVERFLOW.search(said)))


def retry_wait(error: Exception, tries: int) -> float | None:
    """How long to wait before trying again, or None if that cannot help."""
    status = status_of(error) or 0
    passing = status in (408, 409, 429) or status >= 500 or is_dropped(error) or getattr(error, "is_retryable", False)
    passing = passing or _is_by_chance(error)
    if not passing or getattr(error, "code", None) == "insufficient_quota" or _is_refusal(error) or is_overflow(error):
        return None
    asked = _retry_after(error)
    return min(0.5 * 2.0**tries, 16.0) * random.uniform(0.75, 1.0) if asked is None else asked


def _retry_after(error: Exception) -> float | None:
    header = getattr(getattr(error, "response", None), "headers", {}).get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    date = email.utils.parsedate_tz(header)
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None


def _is_by_chance(error: Exception) -> bool:
    """Claude's overload comes inside a stream with status 200, and Groq reports a model's malformed call as a 400."""
    return bool(re.search("overloaded_error|tool_use_failed", f"{error} {getattr(error, 'body', '')}"))


def _is_refusal(error: Exception) -> bool:
    if _is_by_chance(error):
        return False
    # llama.cpp refuses some options with a 500.
    unsupported = re.search(r"requires --jinja|unsupported param|schema conversion failed", str(error), re.I)
    return isinstance(error, ModelInvalidRequestError) or status_of(error) in (400, 422, 501) or bool(unsupported)


def provider_error(model: LanguageModelLike, error: Exception) -> ProviderError:
    """One line with the cause and the fix. Some servers echo the key, and errors end up in checkpoints."""
    said = " ".join((_words_in(getattr(error, "body", None)) or str(error)).split())
    if key := _key_of(model):
        said = said.replace(key, "***")
    url = re.sub(r"(?<=//)[^/]*@|\?.*", "", getattr(model, "openai_api_base", None) or "")
    where = f" at {url}" if url else ""
    code = f" with HTTP {status}" if (status := status_of(error)) else ""
    message = f"The model {name_of(model)}{where} failed{code}: {said[:400].rstrip('.')}. {_fix(error)}".strip()
    if is_overflow(error):
        return Overflow(message)
    return Refused(message) if _is_refusal(error) else ProviderError(message)


def _words_in(body: object) -> str:
    """Gemini's error is a list, FastAPI's a `detail`, and OpenRouter keeps its provider's in `metadata.raw`."""
    if isinstance(body, list):
        return " ".join(filter(None, map(_words_in, body)))
    if isinstance(body, dict):
        return _words_in([body.get(key) for key in ("error", "message", "msg", "detail", "metadata", "raw")])
    return body if isinstance(body, str) else ""


def _fix(error: Exception) -> str:
    if isinstance(error, ModelAuthenticationError | ModelPermissionDeniedError) or status_of(error) in (401, 403):
        return "Check the API key (api_key= or OPENAI_API_KEY)."
    if isinstance(error, ModelNotFoundError) or status_of(error) == 404:
        return "Check the model's name, and that the base URL ends in /v1."
    if is_dropped(error):
        return "Check that the server is up, and the base URL (base_url= or OPENAI_BASE_URL)."
    return ""


def echoes_key(model: LanguageModelLike, error: Exception) -> bool:
    key = _key_of(model)
    return bool(key) and key in str(error)


def _key_of(model: LanguageModelLike) -> str:
    """Empty if it is too short to be a secret, as `EMPTY` is."""
    key = getattr(model, "openai_api_key", None)
    secret = key.get_secret_value() if isinstance(key, SecretStr) else ""
    return secret if len(secret) > 5 else ""
