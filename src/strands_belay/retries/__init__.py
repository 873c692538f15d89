"""The one retry loop, and the one judge of which errors are worth a retry."""

from strands_belay.retries.judge import is_retryable, refuses_content
from strands_belay.retries.loop import Backoff, retry

__all__ = ["Backoff", "is_retryable", "refuses_content", "retry"]
