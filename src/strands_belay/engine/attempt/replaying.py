"""The places at which a replay takes over from the outside world. `replay/` implements them."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, Protocol

Send = Callable[[Any], AsyncGenerator[Any, None]]
"""The rest of one of Strands' chains of middleware."""


class Replaying(Protocol):
    """An attempt that has one has no workflow, and must not reach Temporal or any other store."""

    @property
    def is_live(self) -> bool:
        """Real models answer from here on."""

    def model(self, invocation: Any, send: Send) -> Send:
        """What is to answer an agent's request in place of `send`."""

    def auxiliary_model(self, scope: Any, events: Any) -> AsyncGenerator[Any, None]:
        """The events of a call for a summary or the like. `events` would call the real model."""

    def tool(self, call: Any, send: Send) -> Send:
        """What is to give a tool call's result in place of `send`."""

    def added_tool(self, name: str) -> Any:
        """What stands for a tool that the run had added. A replay imports no recorded module."""

    def direct_tool(self, scope: Any, send: Send) -> Send:
        """The same for a call that is made outside its agent's invocation, or as a `once` is."""

    async def function(self, call: Any, work: Any) -> bool:
        """Put a `once` call's recorded outcome in its record. False if it is to run instead."""

    def node(self, invocation: Any, node: Any, events: Any) -> AsyncGenerator[Any, None]:
        """The events of a graph's node that is no Strands agent. `events` would run it."""

    def unrecorded_function(self, name: str, *, is_a_tool: bool = False) -> None:
        """Raise unless this function, whose call no run records, may run."""

    async def around_hooks(
        self, invocation: Any, event: Any, fire: Callable[[], Awaitable[Any]]
    ) -> Any:
        """Fire an agent's hooks, with what the recording says happened before and after them."""
