"""Shows what a generator tool yields as its progress."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

_HOLD_SECONDS = 0.01
_AGENT_EVENT_KEYS = {"event", "delta", "init_event_loop", "start", "start_event_loop"}


class YieldsAsProgress:
    """The last yield is the tool's result, which a hook may redact. So each is held for a moment.

    By then a tool that has ended is no longer running, and its report is dropped.
    """

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._held: tuple[str, asyncio.TimerHandle] | None = None

    def add(self, value: Any) -> None:
        # A tool that passes an agent's events on would repeat what that agent streams itself.
        if value is None or _is_an_agents_event(value):
            return
        self._release()
        text = json.dumps(value, default=str, skipkeys=True) if type(value) is dict else str(value)
        self._held = (text, asyncio.get_running_loop().call_later(_HOLD_SECONDS, self._release))

    def _release(self) -> None:
        if self._held:
            (text, timer), self._held = self._held, None
            timer.cancel()
            self._report(text)


def _is_an_agents_event(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    is_message = isinstance(value.get("message"), dict) and "role" in value["message"]
    is_result = hasattr(value.get("result"), "stop_reason")
    return is_message or is_result or not _AGENT_EVENT_KEYS.isdisjoint(value)
