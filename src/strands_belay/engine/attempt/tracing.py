"""Keeps an attempt's messages to its own workflow out of OpenTelemetry traces."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace


@contextmanager
def untraced() -> Iterator[None]:
    """Mark the current trace as not sampled, so that spans begun inside are dropped.

    Each journal write would add three spans, and bury the agent's own. The open `belay.wait`
    update is cancelled whenever an attempt ends, and would show as an error in a healthy run.
    Temporal passes the mark on in a header, so the workflow's spans for the message go too.
    """
    current = trace.get_current_span().get_span_context()
    if not current.trace_flags.sampled:
        yield
        return
    unsampled = trace.SpanContext(
        current.trace_id,
        current.span_id,
        is_remote=False,
        trace_flags=trace.TraceFlags(trace.TraceFlags.DEFAULT),
        trace_state=current.trace_state,
    )
    with trace.use_span(trace.NonRecordingSpan(unsampled)):
        yield
