"""Belay makes an unchanged Strands agent stoppable and crash-proof, on Temporal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from strands_belay.app.files import attach_file
    from strands_belay.app.rate_limits import RateLimit
    from strands_belay.app.recorded import once, sleep, sleep_until
    from strands_belay.app.spec import AgentSpec, RunContext, ToolPolicy
    from strands_belay.app.toolcall import idempotency_key, report_progress
    from strands_belay.app.webhooks import Webhooks
    from strands_belay.client import Belay, Conversation, Run
    from strands_belay.contract.allowances import OwnerLimits, Spending
    from strands_belay.contract.errors import (
        BelayError,
        ConflictError,
        ForbiddenError,
        InvalidRequestError,
        NotFoundError,
        TooLargeError,
        UnavailableError,
        UnknownOutcomeError,
    )
    from strands_belay.contract.requests.request import Limits
    from strands_belay.contract.views.models import (
        ConversationSummary,
        Event,
        Progress,
        RunResult,
        RunSummary,
        Turn,
    )
    from strands_belay.contract.views.transcript import Transcript
    from strands_belay.plugin import BelayPlugin

__all__ = [
    "AgentSpec",
    "Belay",
    "BelayError",
    "BelayPlugin",
    "ConflictError",
    "Conversation",
    "ConversationSummary",
    "Event",
    "ForbiddenError",
    "InvalidRequestError",
    "Limits",
    "NotFoundError",
    "OwnerLimits",
    "Progress",
    "RateLimit",
    "Run",
    "RunContext",
    "RunResult",
    "RunSummary",
    "Spending",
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
    "sleep_until",
]

# Cheapest first. Strands takes over a second to import, and a client never needs it.
_HOMES = (
    "contract.errors",
    "app.toolcall",
    "contract.views.models",
    "contract.views.transcript",
    "contract.allowances",
    "app.spec",
    "app.rate_limits",
    "app.recorded",
    "app.files",
    "client",
    "app.webhooks",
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
