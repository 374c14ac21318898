"""Tell a provider's failures apart: retry, shrink the prompt, ask another way, or give up."""

import email.utils
import random
import re
import time

from langchain_core.exceptions import ContextOverflowError, ModelError
from langchain_core.language_models import LanguageModelLike

from wayline.nodes.model.profile import name_of
from wayline.state.errors import ProviderError

LONGEST_WAIT = 120.0
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum (model|context) length|prompt is too long|too many (input )?tokens"
    r"|reduce the length|range of input length|input (is )?too long|max_model_len|(上下文|输入).{0,12}(超|过长)",
    re.I,
)
_DROPPED = {"APIConnectionError", "TransportError", "ConnectionError", "TimeoutError"}


class Refused(ProviderError):
    """The endpoint does not accept this form of request. Another form may work."""


def status_of(error: Exception) -> int | None:
    status = getattr(error, "status_code", None)
    return status if isinstance(status, int) else None


def is_dropped(error: Exception) -> bool:
    return any(kind.__name__ in _DROPPED for kind in type(error).__mro__)


def is_from_provider(error: Exception) -> bool:
    return isinstance(error, ModelError) or status_of(error) is not None or is_dropped(error)


def is_overflow(error: Exception) -> bool:
    said = f"{error} {getattr(error, 'code', '')} {getattr(error, 'type', '')}"
    return isinstance(error, ContextOverflowError) or (status_of(error) != 429 and bool(_OVERFLOW.search(said)))


def retry_wait(error: Exception, tries: int) -> float | None:
    """How long to wait before trying again, or None if that cannot help."""
    status = status_of(error) or 0
    passing = status in (408, 409, 429) or status >= 500 or is_dropped(error) or getattr(error, "is_retryable", False)
    if not passing or getattr(error, "code", None) == "insufficient_quota" or _is_refusal(error):
        return None
    asked = _retry_after(error)
    return min(0.5 * 2.0**tries, 16.0) * random.uniform(0.75, 1.0) if asked is None else asked


def _retry_after(error: Exception) -> float | None:
    header = getattr(getattr(error, "response", None), "headers", {}).get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    date = email.utils.parsedate_tz(header)
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None


def _is_refusal(error: Exception) -> bool:
    # llama.cpp refuses some options with a 500.
    unsupported = re.search(r"requires --jinja|unsupported param|schema conversion failed", str(error), re.I)
    return status_of(error) in (400, 422, 501) or bool(unsupported)


def provider_error(model: LanguageModelLike, error: Exception) -> ProviderError:
    """One line with the cause and the fix. Some servers echo the key, and errors end up in checkpoints."""
    body = getattr(error, "body", None)
    said = " ".join(str(body.get("message", error) if isinstance(body, dict) else error).split())
    key = getattr(model, "openai_api_key", None)
    if len(secret := getattr(key, "get_secret_value", str)()) > 5:
        said = said.replace(secret, "***")
    url = re.sub(r"//[^/]*@|\?.*", lambda m: "//" * (m[0][0] == "/"), getattr(model, "openai_api_base", None) or "")
    status = status_of(error)
    if status in (401, 403):
        fix = " Check the API key (api_key= or OPENAI_API_KEY)."
    elif status == 404:
        fix = " Check the model's name, and that the base URL ends in /v1."
    else:
        fix = " Check that the server is up, and the base URL (base_url= or OPENAI_BASE_URL)." * is_dropped(error)
    kind = Refused if _is_refusal(error) and not is_overflow(error) else ProviderError
    where, code = f" at {url}" * bool(url), f" with HTTP {status}" * bool(status)
    return kind(f"The model {name_of(model)}{where} failed{code}: {said[:400].rstrip('.')}.{fix}")
