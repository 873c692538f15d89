"""Remembers which agents the workers offer. Each time it asks, Temporal runs a workflow.

A start is refused only if a worker says in time that it lacks the agent, and none has offered it
lately. Otherwise the run is accepted, and waits for a worker that has its agent.
"""

import asyncio
import math
import time

from strands_belay.client import Belay
from strands_belay.contract.errors import BelayError
from strands_belay.contract.views.models import AgentInfo

_FRESH_SECONDS = 10
_RECHECK_SECONDS = 2
_WAIT_SECONDS = 0.5
_DEPLOY_SECONDS = 300


class Catalog:
    def __init__(self, belay: Belay) -> None:
        self._belay = belay
        self._known: list[AgentInfo] | None = None
        self._answered_at = -math.inf
        self._asked_at = -math.inf
        self._last_seen: dict[str, float] = {}
        self._asking: asyncio.Task[list[AgentInfo] | BelayError] | None = None

    async def agents(self) -> list[AgentInfo]:
        """While no worker answers, the last answer is used, since runs queue until one is back."""
        if self._known is None:
            answer = await asyncio.shield(self._ask())
            if isinstance(answer, BelayError):
                raise type(answer)(*answer.args)
            return answer
        await self._refresh(_FRESH_SECONDS)
        return self._known

    async def lacks(self, name: str) -> bool:
        """Whether the workers say that they lack `name`. False if they do not answer in time."""
        if self.get(name):
            return False
        if self._last_seen.get(name, -math.inf) > time.monotonic() - _DEPLOY_SECONDS:
            return False  # In a rolling deploy, old and new workers answer by turns.
        return await self._refresh(_RECHECK_SECONDS) and not self.get(name)

    def get(self, name: str) -> AgentInfo | None:
        return next((agent for agent in self._known or [] if agent.name == name), None)

    async def _refresh(self, seconds: float) -> bool:
        """Ask again if the list is older than `seconds`. Returns whether it is now that recent."""
        oldest = time.monotonic() - seconds
        if self._answered_at < oldest:
            asking = self._ask()
            # The wait counts from when the workers were asked, so later callers do not wait again.
            remaining = self._asked_at + _WAIT_SECONDS - time.monotonic()
            await asyncio.wait([asking], timeout=max(remaining, 0))
        return self._answered_at >= oldest

    def _ask(self) -> asyncio.Task[list[AgentInfo] | BelayError]:
        if self._asking is None or self._asking.done():
            self._asked_at = time.monotonic()
            self._asking = asyncio.create_task(self._fetch())
        return self._asking

    async def _fetch(self) -> list[AgentInfo] | BelayError:
        try:
            self._known = await self._belay.agents()
        except BelayError as error:
            # The error is returned, not raised, because every caller may have stopped waiting.
            return error
        self._answered_at = time.monotonic()
        self._last_seen |= {agent.name: self._answered_at for agent in self._known}
        return self._known
