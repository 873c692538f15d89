"""Belay makes an unchanged Strands agent stoppable and crash-proof, on Temporal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from strands_belay.client import Belay, Conversation, Run
    from strands_belay.contract.errors import (
        BelayError,
        ConflictError,
        InvalidRequestError,
        NotFoundError,
        TooLargeError,
        UnavailableError,
        UnknownOutcomeError,
    )
    from strands_belay.contract.models import (
        ConversationSummary,
        Event,
        Progress,
        RunResult,
        RunSummary,
        Turn,
    )
    from strands_belay.contract.request import Limits
    from strands_belay.contract.transcript import Transcript
    from strands_belay.files import attach_file
    from strands_belay.plugin import BelayPlugin
    from strands_belay.recorded import once, sleep
    from strands_belay.spec import AgentSpec, RunContext, ToolPolicy
    from strands_belay.toolcall import idempotency_key, report_progress
    from strands_belay.webhooks import Webhooks

__all__ = [
    "AgentSpec",
    "Belay",
    "BelayError",
    "BelayPlugin",
    "ConflictError",
    "Conversation",
    "ConversationSummary",
    "Event",
    "InvalidRequestError",
    "Limits",
    "NotFoundError",
    "Progress",
    "Run",
    "RunContext",
    "RunResult",
    "RunSummary",
    "TooLargeError",
    "ToolPolicy",
    "Transcript",
    "Turn",
    "UnavailableError",
    "UnknownOutcomeError",
    "Webhooks",
    "attach_file",
    "idempotency_key",
    "once",
    "report_progress",
    "sleep",
]

# Cheapest first. Strands takes over a second to import, and a client never needs it.
_HOMES = (
    "contract.errors",
    "toolcall",
    "contract.models",
    "contract.transcript",
    "spec",
    "recorded",
    "files",
    "client",
    "webhooks",
    "plugin",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            if value := getattr(import_module(f"{__name__}.{home}"), name, None):
                return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
