"""Remembers which agents the workers offer. Each time it asks, Temporal runs a workflow."""

import asyncio
import math
import time

from strands_belay.client import Belay
from strands_belay.contract.errors import BelayError, InvalidRequestError, NotFoundError
from strands_belay.contract.models import AgentInfo

_FRESH_SECONDS = 10
_RECHECK_SECONDS = 2
_WAIT_SECONDS = 0.5


class Catalog:
    def __init__(self, belay: Belay) -> None:
        self._belay = belay
        self._known: list[AgentInfo] | None = None
        self._answered_at = -math.inf
        self._asked_at = -math.inf
        self._asking: asyncio.Task[list[AgentInfo] | BelayError] | None = None

    async def agents(self) -> list[AgentInfo]:
        """While no worker answers, the last answer stands: runs queue until one is back."""
        if self._known is None:
            answer = await asyncio.shield(self._ask())
            if isinstance(answer, BelayError):
                raise type(answer)(*answer.args)
            return answer
        await self._refresh(_FRESH_SECONDS)
        return self._known

    async def find(self, name: str) -> AgentInfo | None:
        """Raise if the workers say that they lack `name`. None if they do not say in time."""
        if self._get(name) is None:
            fresh = await self._refresh(_RECHECK_SECONDS)
            if fresh and self._get(name) is None:
                raise NotFoundError(f"No agent named {name!r}. The workers have: {self._names()}.")
        return self._get(name)

    async def only(self) -> str:
        agents = await self.agents()
        if len(agents) != 1:
            raise InvalidRequestError(f"Name the agent. The workers have: {self._names()}.")
        return agents[0].name

    def _get(self, name: str) -> AgentInfo | None:
        return next((agent for agent in self._known or [] if agent.name == name), None)

    def _names(self) -> str:
        return ", ".join(agent.name for agent in self._known or []) or "none"

    async def _refresh(self, seconds: float) -> bool:
        """Whether what is known is now at most that old."""
        oldest = time.monotonic() - seconds
        if self._answered_at < oldest:
            asking = self._ask()
            # Counted from the question, so that only its first callers wait for an absent worker.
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
            # Returned, as nobody may be left to catch it.
            return error
        self._answered_at = time.monotonic()
        return self._known
