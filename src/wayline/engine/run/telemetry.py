"""OpenTelemetry spans, by its conventions for generative AI. They are made only if the program has set up a provider.

A span's parent is handed down in the `Run`, since a context cannot stay attached while a stream yields.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from langgraph.errors import GraphBubbleUp

from wayline.state.values import clip

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_LONGEST = 100_000


def is_on() -> bool:
    api = sys.modules.get("opentelemetry.trace")
    if api is None or os.environ.get("WAYLINE_OTEL", "").lower() in ("0", "false"):
        return False
    return not isinstance(api.get_tracer_provider(), api.ProxyTracerProvider | api.NoOpTracerProvider)


def wants_content() -> bool:
    setting = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return setting.lower() in ("true", "span_only", "span_and_event")


def as_content(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str) if not isinstance(value, str) else clip(value, _LONGEST)


def start(operation: str, name: str, attributes: dict[str, Any], parent: Span | None) -> Span:
    """Start a span under `parent`, or without one under the current span."""
    from opentelemetry import trace

    return trace.get_tracer("wayline").start_span(
        f"{operation} {name}",
        trace.set_span_in_context(parent) if parent else None,
        trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        {"gen_ai.operation.name": operation, **{key: value for key, value in attributes.items() if value is not None}},
    )


def fail(span: Span, kind: str) -> None:
    """Mark a span as failed. It gets only the kind of error, since an error's text may hold a secret."""
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def end(span: Span, error: BaseException | None) -> None:
    if isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
        fail(span, type(error).__name__)
    span.end()


@contextmanager
def current(span: Span) -> Iterator[Span]:
    """Make a span the parent of those that other libraries start, and end it afterwards."""
    from opentelemetry.trace import use_span

    try:
        with use_span(span, record_exception=False, set_status_on_exception=False):
            yield span
    except BaseException as error:
        end(span, error)
        raise
    span.end()
