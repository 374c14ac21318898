"""Tell a provider's failures apart: retry, shrink the prompt, ask another way, or give up."""

import email.utils
import random
import re
import time
import traceback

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

from wayline.engine.model.exchange import Request
from wayline.engine.model.profile import api_of, key_variable, keys_of, name_of, url_of
from wayline.state.errors import ProviderError

_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum (model|context) length|prompt is too long|too many (input )?tokens"
    r"|exceed context limit|exceeds the maximum number of tokens"
    r"|reduce the length|range of input length|input (is )?too long|max_model_len|(上下文|输入).{0,12}(超|过长)",
    re.I,
)
_CLIENTS_DROPS = {"APIConnectionError", "TransportError"}
"""What SDKs and HTTP clients raise in mid-stream, past LangChain's own classes. By name, since none is imported."""
_CLIENTS_ERRORS = {"APIError", "ResponseError", "GoogleGenerativeAIError"}
"""The same, for a failure that the provider reports and that may have no status."""
_FAILED_RESPONSE = re.compile(r"ResponseError\(|Response \S+ failed|[a-z]+(_[a-z]+)+: ")
"""langchain-openai raises a plain `ValueError` for a failure of the Responses API that came with status 200."""
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key (not valid|expired)|incorrect API key", re.I)
_BAD_ACCOUNT = re.compile(r"credit balance|usage limits|location is not supported|enable billing", re.I)
"""These and a bad key come as a 400, but no other form of request would help."""
_BLOCKED_CODES = (
    *("content_filter", "content_policy_violation", "image_content_policy_violation", "invalid_prompt", "bio_policy"),
    *("string_above_max_length", "data_inspection_failed"),
)
"""The `code` of an error about a request's content: Azure's, OpenAI's and Alibaba's."""


class Refused(ProviderError):
    """The endpoint does not accept this form of request. Another form may work."""

    request: Request | None = None
    """What was sent, if anything was."""


class Blocked(ProviderError):
    """The endpoint does not accept what this request says, in any form. It would take other requests."""


class Overflow(ProviderError):
    """The prompt does not fit the model's context."""


def _original(error: Exception) -> BaseException:
    """LangChain's class for a Gemini error keeps only the text. The status and the body are on its cause."""
    return error.__cause__ if error.__cause__ and _is_named(error, {"GoogleGenerativeAIError"}) else error


def _is_named(error: BaseException, names: set[str]) -> bool:
    return any(kind.__name__ in names for kind in type(error).__mro__)


def status_of(error: Exception) -> int | None:
    original = _original(error)
    response = getattr(original, "response", None)
    places = [
        getattr(original, "status_code", None),
        getattr(original, "code", None) if _is_named(original, {"APIError"}) else None,  # Google's
        response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None,  # AWS's
        getattr(response, "status_code", None),
    ]
    return next((status for status in places if isinstance(status, int) and status >= 300), None)


def _body_of(error: Exception) -> object:
    original = _original(error)
    return getattr(original, "body", None) or getattr(original, "details", None) or getattr(original, "error", None)


def is_dropped(error: Exception) -> bool:
    is_known = isinstance(error, ModelConnectionError | ModelTimeoutError | ConnectionError | TimeoutError)
    return is_known or _is_named(error, _CLIENTS_DROPS)


def is_from_provider(error: Exception) -> bool:
    is_reported = isinstance(error, ModelError) or _is_named(error, _CLIENTS_ERRORS) or hasattr(error, "status_code")
    is_reported = is_reported or (type(error) is ValueError and bool(_FAILED_RESPONSE.match(str(error))))
    return is_reported or status_of(error) is not None or is_dropped(error)


def is_overflow(error: Exception) -> bool:
    said = f"{error} {_words_in(_body_of(error))} {getattr(error, 'code', '')} {getattr(error, 'type', '')}"
    return status_of(error) != 429 and (isinstance(error, ContextOverflowError) or bool(_OVERFLOW.search(said)))


def retry_wait(error: Exception, tries: int) -> float | None:
    """How long to wait before trying again, or None if that cannot help."""
    if _header(error, "x-should-retry") == "false":  # an agent that is served as a model would repeat its writes
        return None
    status = status_of(error) or 0
    passing = status in (408, 409, 429) or status >= 500 or is_dropped(error) or getattr(error, "is_retryable", False)
    passing = passing or _is_by_chance(error)
    if not passing or getattr(error, "code", None) == "insufficient_quota" or _is_refusal(error) or is_overflow(error):
        return None
    asked = _retry_after(error)
    return min(0.5 * 2.0**tries, 16.0) * random.uniform(0.75, 1.0) if asked is None else asked


def _header(error: Exception, name: str) -> str:
    return str(getattr(getattr(_original(error), "response", None), "headers", {}).get(name, ""))


def _retry_after(error: Exception) -> float | None:
    header = _header(error, "retry-after")
    if in_body := re.search(r"retryDelay\W+([\d.]+)s", str(_body_of(error))):  # Gemini's
        header = header or in_body[1]
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    date = email.utils.parsedate_tz(header)
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None


def _is_by_chance(error: Exception) -> bool:
    """A passing failure may come inside a stream with status 200, and Groq reports a malformed call as a 400."""
    said = f"{error} {getattr(error, 'body', '')}"
    in_stream = status_of(error) is None and re.search(r"\b((api|server|timeout)_error|rate_limit)", said)
    return bool(in_stream or re.search("overloaded_error|tool_use_failed", said))


def _is_refusal(error: Exception) -> bool:
    if _is_by_chance(error) or _BAD_KEY.search(str(error)) or _BAD_ACCOUNT.search(str(error)):
        return False
    if getattr(error, "type", None) == "agent_stopped":  # a served agent has run, and must not be asked another way
        return False
    # llama.cpp refuses some options with a 500.
    unsupported = re.search(r"requires --jinja|unsupported param|schema conversion failed", str(error), re.I)
    return isinstance(error, ModelInvalidRequestError) or status_of(error) in (400, 422, 501) or bool(unsupported)


def _is_blocked(error: Exception) -> bool:
    body = _body_of(error)
    about = body.get("metadata") if isinstance(body, dict) else None
    is_flagged = isinstance(about, dict) and "flagged_input" in about  # OpenRouter's moderation, which is a 403
    return is_flagged or status_of(error) == 413 or getattr(error, "code", None) in _BLOCKED_CODES


def provider_error(request: Request, error: Exception) -> ProviderError:
    """One line with the cause and the fix. Some servers echo the key, and errors end up in checkpoints."""
    model = request.model
    said = " ".join((_words_in(_body_of(error)) or str(error) or type(error).__name__).split())
    for key in keys_of(model):
        said = said.replace(key, "***")
    url = re.sub(r"(?<=//)[^/]*@|\?.*", "", url_of(model))
    where = f" at {url}" if url else ""
    code = f" with HTTP {status}" if (status := status_of(error)) else ""
    cause = f"The model {name_of(model)}{where} failed{code}: {said[:400].rstrip('.')}."
    message = f"{cause} {_fix(model, error)}".strip()
    if is_overflow(error):
        return Overflow(message)
    if _is_blocked(error):
        return Blocked(cause)
    if not _is_refusal(error):
        return ProviderError(message)
    refused = Refused(message)
    refused.request = request
    return refused


def _words_in(body: object) -> str:
    """Gemini's error is a list, FastAPI's a `detail`, and OpenRouter keeps its provider's in `metadata.raw`."""
    if isinstance(body, list):
        return " ".join(filter(None, map(_words_in, body)))
    if isinstance(body, dict):
        return _words_in([body.get(key) for key in ("error", "message", "msg", "detail", "metadata", "raw")])
    return body if isinstance(body, str) else ""


def _fix(model: LanguageModelLike, error: Exception) -> str:
    api, is_denied = api_of(model), isinstance(error, ModelAuthenticationError | ModelPermissionDeniedError)
    if is_denied or status_of(error) in (401, 403) or _BAD_KEY.search(str(error)):
        return f"Check the API key (api_key= or {key_variable(model) or 'its environment variable'})."
    if isinstance(error, ModelNotFoundError) or status_of(error) == 404:
        if api == "ollama":
            return f"Check the model's name, or get it with `ollama pull {name_of(model)}`."
        is_compatible = api == "openai" and url_of(model)
        return f"Check the model's name{', and that the base URL ends in /v1' if is_compatible else ''}."
    if is_dropped(error):
        variable = {"openai": " or OPENAI_BASE_URL", "ollama": " or OLLAMA_HOST"}.get(api, "")
        return f"Check that the server is up, and the base URL (base_url={variable})."
    return ""


def echoes_key(model: LanguageModelLike, error: Exception) -> bool:
    printed = "".join(traceback.format_exception(error))
    return any(key in printed for key in keys_of(model))
